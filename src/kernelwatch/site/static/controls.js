// Form controls. Each has an id, by which it keeps the focus when the page is drawn again.
"use strict";

const controls = (...children) => html("div", { class: "controls" }, children);
const field = (label, control) =>
  html("label", { class: "field" }, html("span", {}, label), control);

// Laying out thousands of commits would delay the page, so the rest wait until they are needed.
const OPTIONS_AT_FIRST = 50;

/** `options` are [value, text] pairs. */
function picker(id, label, options, chosen, onPick) {
  const entry = ([value, text]) => html("option", { value, selected: value === chosen }, text);
  const first = options.filter(([value], at) => at < OPTIONS_AT_FIRST || value === chosen);
  const complete = () => select.length < options.length && refill(select, options.map(entry));
  const events = { onfocus: complete, onpointerdown: complete };
  const onchange = () => onPick(select.value);
  const select = html("select", { id, onchange, ...events }, first.map(entry));
  return field(label, select);
}

/** Picks one value of the address, and removes those that depend on it. */
function setting(view, name, label, options, chosen, dependents = []) {
  const onPick = (value) => view.go({ ...without(...dependents), [name]: value });
  return picker(name, label, options, chosen, onPick);
}

/** Offers the commits at `indices`, and the chosen one. */
function commitPicker(view, name, label, commits, chosen, indices = [...commits.keys()]) {
  const text = (commit) =>
    `${shortHash(commit.hash)} ${commit.subject.slice(0, 60) || formatDay(commit.date)}`;
  const options = distinct([...indices, chosen])
    .sort((a, b) => b - a)
    .map((index) => [commits[index].hash, text(commits[index])]);
  return setting(view, name, label, options, commits[chosen].hash);
}

/** A row of links to `[value, text, number, tone]`, of which the address names one. */
function tabs(view, name, options, chosen) {
  const links = options.map(([value, text, number, tone]) =>
    html(
      "a",
      {
        id: `${name}-${value.replaceAll(" ", "-")}`,
        href: view.changed({ [name]: value, rows: null, search: null }),
        "aria-current": value === chosen && "true",
      },
      html("strong", { class: number > 0 && tone }, number.toLocaleString("en")),
      ` ${text}`,
    ),
  );
  return html("div", { class: "tabs" }, links);
}

/** The first `most` items, or all if the address asks, and a link that switches between them. */
function limited(view, name, items, most) {
  const isAll = view.get(name) === "all";
  const href = view.changed({ [name]: isAll ? null : "all" });
  const text = isAll
    ? `Show only the first ${most}`
    : `Show all ${items.length.toLocaleString("en")}`;
  const link = items.length > most && html("p", {}, html("a", { id: `all-${name}`, href }, text));
  return [isAll ? items : items.slice(0, most), link];
}

/** Calls `onSearch` with the typed words. */
function searchBox(view, placeholder, onSearch) {
  const oninput = ({ target }) => {
    view.replace({ search: target.value || null });
    onSearch(searchWords(target.value));
  };
  const value = view.get("search");
  return html("input", {
    id: "search",
    type: "search",
    "aria-label": "Search",
    placeholder,
    value,
    oninput,
  });
}

/** A text has the same words as a page shows it, as a command prints it and as it is typed. */
function searchWords(text) {
  return (text ?? "")
    .normalize("NFKC")
    .toLowerCase()
    .replace(/['"]/g, "")
    .replaceAll("−", "-")
    .replaceAll("→", "->")
    .split(/[\s,;:()·]+/)
    .filter(Boolean);
}

const searchable = (...parts) =>
  searchWords(parts.flat(Infinity).filter(Boolean).join(" ")).join(" ");

/** In any order, and each perhaps as a part of a longer one. `text` is from `searchable`. */
const holdsAll = (text, words) => words.every((word) => text.includes(word));

const [BARE, NAMED] = [1, 2];

/** How the words give a parameter's value, or 0. It must be whole: 128 does not give 1280. */
function mentionOf(words, name, label) {
  const areTyped = (parts) => parts.length > 0 && parts.every((word) => words.includes(word));
  return areTyped(searchWords(`${name}=${label}`))
    ? NAMED
    : areTyped(searchWords(label))
      ? BARE
      : 0;
}
