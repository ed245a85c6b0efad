// The controls that choose a benchmark, a metric and the values of its parameters.
"use strict";

const ZOOM = ["yrange", "xrange"];

/** Open on a wide screen. On a phone it is one line that says what is chosen. */
function filterSection(summary, ...children) {
  const title = ["Filters ", muted(summary.flat().filter(Boolean).join(" · "))];
  const fold = folded("filters", title, children);
  fold.open = !isPhone();
  return section("choices", null, fold);
}

/** The parameters that do not show all their values. */
function narrowedValues(benchmark, chosen) {
  return benchmark.axes.flatMap(({ name, labels }, axis) => {
    const shown = chosen[axis].map((index) => labels[index]);
    if (shown.length === labels.length) return [];
    return shown.length > 3
      ? `${name}: ${shown.length} of ${labels.length} values`
      : `${name}=${shown.join(", ") || "none"}`;
  });
}

/**
 * Filters and metrics belong to one benchmark, so another starts without them. `keptFor` gives the
 * names of the values that still apply to it, and `note` a remark on it.
 */
function benchmarkPicker(view, benchmarks, chosen, { keptFor, note, all } = {}) {
  const options = benchmarks.map((each) => [each.name, each.name + (note?.(each) ?? "")]);
  return picker(
    "benchmark",
    "Benchmark",
    all ? [["", all], ...options] : options,
    chosen?.name ?? "",
    (name) => {
      const kept = (keptFor?.(findBenchmark(benchmarks, name)) ?? []).map((key) => [
        key,
        view.latestQuery.get(key),
      ]);
      location.hash = view.link(view.page, {
        benchmark: name || null,
        ...Object.fromEntries(kept),
      });
    },
  );
}

function metricPicker(view, metrics, chosen, dependents = []) {
  const options = metrics.map((metric) => [metric.key, metric.name ?? metricName(metric)]);
  return (
    metrics.length > 1 &&
    setting(view, "metric", "Metric", options, chosen.key, [...ZOOM, ...dependents])
  );
}

const chooseLog = (view, name, byDefault) =>
  view.choose(name, ["linear", "log"], undefined, byDefault ? "log" : "linear") === "log";

function scalePicker(view, name, label, isLog) {
  const options = ["linear", "log"].map((value) => [value, capitalised(value)]);
  return setting(view, name, label, options, isLog ? "log" : "linear", ZOOM);
}

/**
 * `follow` gives what else must change with the chosen values. `hint` gives the reason why a value
 * has little to show, if it has.
 */
function parameterFilters(view, benchmark, chosen, { follow, hint } = {}) {
  // It follows every tick, so that one which comes before the next drawing undoes no other.
  const ticked = [...chosen];
  const filters = benchmark.axes.map(({ name, labels }, axis) => {
    const show = (indices) => {
      ticked[axis] = indices;
      boxes.forEach((box, index) => (box.control.checked = indices.includes(index)));
      view.go({
        ...without(...ZOOM),
        ...follow?.(ticked),
        // An empty value stands for no choice at all, since an absent one means the default.
        [`p.${name}`]: indices.length ? labels.filter((_, index) => indices.includes(index)) : "",
      });
    };
    const onchange = () => show([...labels.keys()].filter((at) => boxes[at].control.checked));
    const boxes = labels.map((label, index) => {
      const checked = chosen[axis].includes(index);
      const title = hint?.(chosen.with(axis, [index]));
      const box = { type: "checkbox", id: `filter-${axis}-${index}`, checked, onchange };
      return html("label", { class: title && "sparse", title }, html("input", box), " ", label);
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

/** Why a provider has no line, if the latest run skipped it at the shapes that are shown. */
function absenceNotices(benchmark, chosen, tracks) {
  const { axes, providerAxis } = benchmark;
  if (providerAxis === null) return [];
  const drawn = tracks.map((track) => providerOf(benchmark, track));
  const isShown = (label, axis) => {
    const index = axes[axis].labels.indexOf(label);
    return chosen[axis].includes(index) || (axis === providerAxis && index < 0);
  };
  const skipped = benchmark.skipped.filter(
    ({ labels }) => labels.every(isShown) && !drawn.includes(labels[providerAxis]),
  );
  const providers = groupBy(skipped, ({ labels }) => labels[providerAxis]).map((cases) => ({
    name: cases[0].labels[providerAxis] + (cases[0].isPeer ? " (peer)" : ""),
    reasons: distinct(cases.map(({ reason }) => reason)).join("; "),
  }));
  return groupBy(providers, ({ reasons }) => reasons).map((group) =>
    html(
      "p",
      { class: "muted absent" },
      `No results for ${group.map(({ name }) => name).join(", ")}: ${group[0].reasons}`,
    ),
  );
}

/** For a link that was made before the newest result. */
function newerNotice(view, commits, index, latest) {
  const href = view.changed({ commit: commits[latest].hash });
  return (
    index < latest &&
    html(
      "p",
      { class: "muted" },
      "There are newer results. ",
      html("a", { id: "newest", href }, `Show ${shortHash(commits[latest].hash)}`),
    )
  );
}
