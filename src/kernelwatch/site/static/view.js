// All of a view's state is in its address, #page?name=value. A page writes its defaults there too,
// so that a copied link shows the same thing after the site is published again.
"use strict";

const machineParts = ({ name, environment, branch }) => [name, environment, branch].filter(Boolean);
const machineKey = (machine) => machineParts(machine).join("/");

/** Only the parts that tell it from the others. */
function machineName(site, machine) {
  const namesakes = site.machines.filter(({ name }) => name === machine.name);
  const differs = (part) => namesakes.some((other) => other[part] !== machine[part]);
  const parts = ["environment", "branch"].filter(differs).map((part) => machine[part]);
  return [machine.name, ...parts].filter(Boolean).join(" · ");
}

/** The address asks for something that this publication lacks. `names` are the values at fault. */
class Gone extends Error {
  constructor(message, names, instead = null) {
    super(message);
    Object.assign(this, { names, instead });
  }
}

const without = (...names) => Object.fromEntries(names.map((name) => [name, null]));

class View {
  constructor(site, address) {
    this.site = site;
    this.address = address;
    this.machine = site.machines[0];
    /** What the reader must know before anything else. */
    this.notes = [];
    this.forgetPins();
  }

  get isOutdated() {
    return this.address !== location.hash;
  }

  get(name) {
    return this.query.get(name);
  }

  /** A machine's name is enough, or its name and environment. */
  get machines() {
    const wanted = this.get("machine");
    const exact = this.site.machines.filter((each) => machineKey(each) === wanted);
    if (exact.length) return exact;
    return this.site.machines.filter(
      (each) => !wanted || machineKey(each).startsWith(`${wanted}/`),
    );
  }

  chooseMachine() {
    if (!this.machines.length)
      throw new Gone(`This site has no machine ${this.get("machine")}.`, ["machine"]);
    [this.machine] = this.machines;
  }

  lacks(what, ...names) {
    return new Gone(
      `The results of ${machineName(this.site, this.machine)} have no ${what}.`,
      names,
    );
  }

  /** The option that the address names, or else `otherwise`. Either is pinned. */
  choose(name, options, keyOf = (option) => option, otherwise = options[0]) {
    const wanted = this.get(name);
    const found = wanted === null ? otherwise : options.find((each) => keyOf(each) === wanted);
    if (found === undefined) throw new Gone(`This page has no ${name} ${wanted}.`, [name]);
    this.pin(name, keyOf(found));
    return found;
  }

  /** The index of the commit that the address names by any start of its hash, or null. */
  namedCommit(name, commits) {
    const wanted = this.get(name)?.toLowerCase();
    if (!wanted) return null;
    const matching = [...commits.keys()].filter((at) => commits[at].hash.startsWith(wanted));
    const found = matching.find((at) => commits[at].hash === wanted) ?? matching[0];
    if (found === undefined) throw this.lacks(`commit ${wanted}`, name);
    if (matching.length > 1 && commits[found].hash !== wanted)
      throw new Gone(`${matching.length} measured commits start with ${wanted}.`, [name]);
    this.pin(name, commits[found].hash);
    return found;
  }

  commit(name, commits, otherwise) {
    const index = this.namedCommit(name, commits) ?? otherwise;
    this.pin(name, commits[index].hash);
    return index;
  }

  /** The two numbers of a zoom, or null. */
  range(name) {
    const ends = this.get(name)?.split("~").map(parseFloat);
    if (ends && !(ends.length === 2 && ends.every(isNumber) && ends[0] < ends[1]))
      throw new Gone(`${this.get(name)} is no range of an axis.`, [name]);
    return ends ?? null;
  }

  pin(name, value) {
    this.query = withValues(this.query, { [name]: value });
  }

  forgetPins() {
    const [page, ...query] = this.address.slice(1).split("?");
    this.page = page || "overview";
    this.query = withValues(query.join("?"), {});
    this.written = String(this.query);
  }

  /** Writes the pins and these values into the address, without drawing the page again. */
  replace(values = {}) {
    this.query = withValues(this.query, values);
    if (String(this.query) === this.written || this.isOutdated) return;
    history.replaceState(history.state, "", this.changed({}));
    this.written = String(this.query);
    this.address = document.querySelector("main").dataset.shows = location.hash;
  }

  /** Another page, on this machine. */
  link(page, values = {}) {
    const query = withValues("", { machine: machineKey(this.machine), ...values });
    return `#${page}?${query}`;
  }

  /** Its values, with the choices that were made on it and that no drawing shows yet. */
  get latestQuery() {
    if (!this.isOutdated) return this.query;
    const next = new View(this.site, location.hash);
    const isAlike = ["machine", "benchmark"].every((name) => next.get(name) === this.get(name));
    return next.page === this.page && isAlike ? next.query : this.query;
  }

  /** This view with some values replaced. null removes one. */
  changed(values) {
    const machine = this.get("machine") ?? machineKey(this.machine);
    return `#${this.page}?${withValues(this.latestQuery, { machine, ...values })}`;
  }

  go(values) {
    location.hash = this.changed(values);
  }
}

/** In order of name, so that one view has one address. */
function withValues(original, values) {
  const query = new URLSearchParams(original);
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const each of [value ?? []].flat()) query.append(name, each);
  }
  query.sort();
  return query;
}

/** The filters that select one case, from its [name, label] pairs. */
function caseFilters(params) {
  return Object.fromEntries(params.map(([name, label]) => [`p.${name}`, label]));
}

/** A case's history at `commit`, with the other providers beside it. */
function caseAddress(view, { benchmark, metric, params }, commit) {
  const filters = caseFilters(params.filter(([name]) => name !== "provider"));
  const line = params.map(([, label]) => label).join(", ") || null;
  return view.link("history", { benchmark, metric, ...filters, commit, line });
}
