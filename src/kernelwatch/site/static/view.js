// All of a view's state is in its address, #page?name=value, so that any link restores it.
"use strict";

const machineKey = ({ name, environment, branch }) =>
  [name, environment, branch].filter(Boolean).join("/");

class View {
  constructor(site) {
    const [page, ...query] = location.hash.slice(1).split("?");
    this.site = site;
    this.address = location.hash;
    this.page = page || "overview";
    this.query = new URLSearchParams(query.join("?"));
    /** What the address asks for that this publication lacks. */
    this.unknown = [];
    this.machine = this.choose("machine", site.machines, machineKey) ?? site.machines[0];
  }

  get isOutdated() {
    return this.address !== location.hash;
  }

  get(name) {
    return this.query.get(name);
  }

  /** The option that the address names, if any. */
  choose(name, options, keyOf) {
    const wanted = this.get(name);
    const found = options.find((option) => keyOf(option) === wanted);
    if (wanted !== null && found === undefined) this.unknown.push(`${name} ${wanted}`);
    return found;
  }

  /** The index of the commit that the address names, by any start of its hash. */
  commit(name, commits, otherwise) {
    const wanted = this.get(name);
    const index = wanted ? commits.findIndex((commit) => commit.hash.startsWith(wanted)) : -1;
    if (wanted && index < 0) this.unknown.push(`commit ${wanted}`);
    return index < 0 ? otherwise : index;
  }

  /** Writes a default into the address, so that a copied link outlives a change of default. */
  pin(name, value) {
    if (this.query.has(name) || this.isOutdated) return;
    this.query.set(name, value);
    history.replaceState(null, "", this.changed({}));
    this.address = location.hash;
  }

  /** Another page, on this machine. */
  link(page, values = {}) {
    return address(page, new URLSearchParams(), { machine: machineKey(this.machine), ...values });
  }

  /** This view with some values replaced. null removes one. */
  changed(values) {
    return address(this.page, new URLSearchParams(this.query), values);
  }

  go(values) {
    location.hash = this.changed(values);
  }
}

function address(page, query, values) {
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const each of [value ?? []].flat()) query.append(name, each);
  }
  return `#${page}?${query}`;
}

/** The filters that select one case, from its [name, label] pairs. */
function caseFilters(params) {
  return Object.fromEntries(params.map(([name, label]) => [`p.${name}`, label]));
}
