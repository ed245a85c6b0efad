// Form controls. Each has an id, by which it keeps the focus when the page is drawn again.
"use strict";

const controls = (...children) => html("div", { class: "controls" }, children);
const field = (label, control) =>
  html("label", { class: "field" }, html("span", {}, label), control);

/** `options` are [value, text] pairs. */
function picker(id, label, options, chosen, onPick) {
  const entries = options.map(([value, text]) =>
    html("option", { value, selected: value === chosen }, text),
  );
  return field(
    label,
    html("select", { id, onchange: (event) => onPick(event.target.value) }, entries),
  );
}

function setting(view, name, label, options, chosen) {
  return picker(name, label, options, chosen, (value) => view.go({ [name]: value }));
}

function commitPicker(view, name, label, commits, chosen) {
  const text = (commit) =>
    `${shortHash(commit.hash)} ${commit.subject.slice(0, 60) || formatDay(commit.date)}`;
  const options = commits.map((commit) => [commit.hash, text(commit)]).reverse();
  return setting(view, name, label, options, commits[chosen].hash);
}

/** Filters and metrics belong to one benchmark, so another starts without them. */
function benchmarkPicker(view, benchmarks, chosen, extraOptions = []) {
  const options = [...extraOptions, ...benchmarks.map(({ name }) => [name, name])];
  const kept = ["commit", "before", "after", "from", "to", "show"].map((name) => [
    name,
    view.get(name),
  ]);
  return picker("benchmark", "Benchmark", options, chosen?.name ?? "", (name) => {
    location.hash = view.link(view.page, { benchmark: name || null, ...Object.fromEntries(kept) });
  });
}

function metricPicker(view, metrics, chosen) {
  const options = metrics.map((metric) => [metric.key, metricName(metric)]);
  return metrics.length > 1 && setting(view, "metric", "Metric", options, chosen.key);
}

function scalePicker(view, name, label, isLog) {
  return setting(
    view,
    name,
    label,
    [
      ["linear", "Linear"],
      ["log", "Log"],
    ],
    isLog ? "log" : "linear",
  );
}

function parameterFilters(view, benchmark, chosen) {
  const filters = benchmark.axes.map(({ name, labels }, axis) => {
    // An empty value stands for no choice at all, since an absent one means the default.
    const show = (indices) =>
      view.go({
        ...shown(benchmark, chosen),
        [`p.${name}`]: indices.length ? indices.map((index) => labels[index]) : "",
      });
    const boxes = labels.map((label, index) => {
      const checked = chosen[axis].includes(index);
      const onchange = () =>
        show(checked ? chosen[axis].filter((other) => other !== index) : [...chosen[axis], index]);
      return html(
        "label",
        {},
        html("input", { type: "checkbox", id: `filter-${axis}-${index}`, checked, onchange }),
        " ",
        label,
      );
    });
    const hasAll = chosen[axis].length === labels.length;
    const toggle = {
      id: `filter-${axis}`,
      class: "plain",
      onclick: () => show(hasAll ? [] : [...labels.keys()]),
    };
    return html(
      "fieldset",
      {},
      html("legend", {}, name),
      boxes,
      labels.length > 2 && html("button", toggle, hasAll ? "none" : "all"),
    );
  });
  return filters.length > 0 && controls(filters);
}

/** The narrowed filters, spelled out, so that changing one does not move the others' defaults. */
function shown(benchmark, chosen) {
  const narrowed = benchmark.axes.flatMap(({ name, labels }, axis) =>
    chosen[axis].length && chosen[axis].length < labels.length
      ? [[name, chosen[axis].map((index) => labels[index])]]
      : [],
  );
  return caseFilters(narrowed);
}

function absenceNotices(absent) {
  return groupBy(absent, (each) => each.reason).map((group) => {
    const names = group
      .map(({ provider, isPeer }) => provider + (isPeer ? " (peer)" : ""))
      .join(", ");
    return remark(`No results for ${names}`, group[0].reason ? `: ${group[0].reason}` : ".");
  });
}
