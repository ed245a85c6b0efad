// Builds elements. Strings only ever become text nodes, so no name or subject is read as HTML.
"use strict";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function refill(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const muted = (...children) => html("span", { class: "muted" }, children);
const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);
const notice = (...children) => html("p", { class: "notice" }, children);
const remark = (...children) => html("p", { class: "muted" }, children);
const bullets = (items, attributes = {}) =>
  html(
    "ul",
    attributes,
    items.map((item) => html("li", {}, item)),
  );
/** By its id, a fold stays as it is when the page is drawn again. */
const folded = (id, summary, ...children) =>
  html("details", { id }, html("summary", {}, summary), children);
const meter = (percent) => html("meter", { max: 100, value: percent, "aria-hidden": "true" });
const heading = (...children) => html("h1", { id: "title", tabindex: -1 }, children);

/** A dotted name that wraps at its dots. */
const breakable = (name) => name.split(/(?<=\.)/).map((part, at) => [at > 0 && html("wbr"), part]);

function section(id, title, ...children) {
  return html("section", { id }, title && html("h2", {}, title), children);
}

/** A column is its title, or `{number: title}` to align it right. A row is `{cells, ...attributes}`. */
function table(label, columns, rows, attributes = {}) {
  const style = (column) => (column?.number === undefined ? null : "number");
  const titleOf = (column) => column?.number ?? column;
  const head = columns.map((column) =>
    html("th", { scope: "col", class: style(column) }, titleOf(column)),
  );
  const headerText = (at) => head[at]?.textContent;
  const body = rows.map(({ cells, ...rest }) =>
    html(
      "tr",
      rest,
      cells.map((cell, at) =>
        html("td", { class: style(columns[at]), "data-column": headerText(at) }, cell),
      ),
    ),
  );
  return html(
    "div",
    { class: "scroll", role: "region", "aria-label": label, tabindex: 0 },
    html(
      "table",
      attributes,
      head.length > 0 && html("thead", {}, html("tr", {}, head)),
      html("tbody", {}, body),
    ),
  );
}

const distinct = (items) => [...new Set(items)];

/** A copy, ordered by the numbers that `keysOf` gives, lowest first. */
function sortedBy(items, keysOf) {
  return items
    .map((item) => ({ item, keys: keysOf(item) }))
    .sort((a, b) => a.keys.map((key, at) => key - b.keys[at]).find(Boolean) ?? 0)
    .map(({ item }) => item);
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}
