// Any two commits side by side.
"use strict";

// Worst first, each with its tone.
const OUTCOMES = new Map([
  ["newly failing", "bad"],
  ["differs", "bad"],
  ["worse", "bad"],
  ["missing", "warn"],
  ["better", "good"],
  ["fixed", "good"],
  ["still failing", "bad"],
  ["unexplained", "warn"],
  ["timer changed", "muted"],
  ["benchmark changed", "muted"],
  ["new", "muted"],
  ["not measured", "muted"],
  ["not judged", "muted"],
  ["within noise", "muted"],
  ["same", "muted"],
]);
const CHANGED = [...OUTCOMES.keys()].slice(0, 6);
const UNCHANGED = ["within noise", "same"];
const EVERY_METRIC = { key: "all", name: "All but the rates" };
const CASES_UNFOLDED = 100;

async function comparePage(view) {
  const { machine, site } = view;
  const catalogue = await loadCatalogue(machine);
  const { commits, benchmarks } = catalogue;
  const named = ["before", "after"].map((name) => view.namedCommit(name, commits));
  if (commits.length < 2) {
    const nothing = notice(
      "Only one commit has been measured, so there is nothing to compare yet.",
    );
    return messagePage("Compare two commits", nothing);
  }
  const after = view.commit("after", commits, named[1] ?? commits.length - 1);
  const sides = [view.commit("before", commits, after ? after - 1 : 1), after];
  const [first, second] = sides.map((index) => commits[index]);
  const results = await Promise.all(sides.map((index) => loadResult(machine, index)));
  const everything = compareResults(catalogue, results, await loadOtherDigests(machine, results));

  const only = namedBenchmark(view, benchmarks);
  // Across benchmarks, the first metric is a time for one and an error for another.
  const metrics = groupBy(
    (only ? [only] : benchmarks).flatMap((each) => each.metrics),
    ({ key }) => key,
  ).map(([each]) => (only ? each : { key: each.key }));
  const metric = view.choose("metric", [EVERY_METRIC, ...metrics], (each) => each.key);
  const chosen = only && chooseValues(view, only, allOf(only, ...only.axes.keys()), only.tracks);
  const show = view.choose("show", ["changed", "all", ...OUTCOMES.keys()]);
  const rows = worstFirst(
    everything.filter(
      (row) =>
        (metric === EVERY_METRIC ? !row.metric.isRate : row.metric.key === metric.key) &&
        (!only || (row.benchmark === only && isChosen(row.track, chosen))),
    ),
  );
  const isIn =
    (list) =>
    ({ outcome }) =>
      list === "all" || (list === "changed" ? CHANGED.includes(outcome) : outcome === list);
  const listed = rows.filter(isIn(show));
  const [shown, showAll] = limited(view, "rows", listed, CASES_UNFOLDED);
  const lists = ["changed", ...OUTCOMES.keys(), "all"]
    .map((list) => [
      list,
      list === "all" ? "in all" : list,
      rows.filter(isIn(list)).length,
      OUTCOMES.get(list),
    ])
    .filter(([list, , number]) => number > 0 || list === show || list === "changed");

  const filters = filterSection(
    [
      only?.name,
      metric !== EVERY_METRIC && metricName(metric),
      only ? narrowedValues(only, chosen) : [],
    ],
    controls(
      commitPicker(view, "before", "Before", commits, sides[0]),
      commitPicker(view, "after", "After", commits, sides[1]),
      html(
        "button",
        { id: "swap", onclick: () => view.go({ before: second.hash, after: first.hash }) },
        "Swap",
      ),
    ),
    controls(
      benchmarkPicker(view, benchmarks, only, {
        all: "All",
        keptFor: () => ["before", "after", "show"],
      }),
      metricPicker(view, [EVERY_METRIC, ...metrics], metric),
      csvButton([shortHash(first.hash), shortHash(second.hash), only?.name, metric.key, show], () =>
        comparisonCsv(machine, first, second, listed),
      ),
    ),
    only && parameterFilters(view, only, chosen),
  );
  const content = [
    heading("Compare two commits"),
    filters,
    section(
      "summary",
      null,
      html("p", {}, muted("Before "), commitLine(site, first)),
      html("p", {}, muted("After "), commitLine(site, second)),
      comparisonWarnings(everything).map((text) => notice(text)),
      unexplainedNotice(view, rows) ||
        (first !== second &&
          haveSameSources(first, second) &&
          remark("The package and the suite are the same at both commits.")),
      tabs(view, "show", lists, show),
    ),
    await workloadSections(view, sides),
    section(
      "cases",
      null,
      listed.length
        ? await comparisonTable(view, commits, sides, shown)
        : remark(show === "changed" && rows.length ? whyNoneChanged(rows) : "No case matches."),
      showAll,
      html(
        "p",
        { class: "muted small" },
        "Worse and better mean that the change reaches the case's threshold and stands out from the noise, by the same test as asv compare. ",
        listed.some(({ outcome }) => outcome === "not judged") &&
          "A metric that only the evidence holds is shown, but not judged. ",
        second.hasEvidence && [
          "For a verdict from fresh measurements, run ",
          html("code", {}, `kernelwatch gate ${shortHash(first.hash)} ${shortHash(second.hash)}`),
          ".",
        ],
      ),
    ),
  ];
  return { title: `${shortHash(first.hash)} against ${shortHash(second.hash)}`, content };
}

/** What `asv compare` says of the moves that it marks with ~. */
function unexplainedNotice(view, rows) {
  const moved = worstFirst(rows.filter(({ outcome }) => outcome === "unexplained"));
  if (!moved.length) return null;
  const href = view.changed({ show: "unexplained", rows: null });
  return notice(
    html("a", { id: "unexplained", href }, count(moved.length, "unexplained move")),
    ` (${moved.length > 1 ? "such as " : ""}${formatChange(...moved[0].values)}). Such a move is no`,
    " commit's doing: the package, the suite and the libraries are the same at both commits.",
  );
}

/** It vouches only for the rows that were judged. */
function whyNoneChanged(rows) {
  const steady = rows.filter(({ outcome }) => UNCHANGED.includes(outcome));
  if (steady.length === rows.length) return "No case got worse or better.";
  const others = groupBy(
    rows.filter(({ outcome }) => !UNCHANGED.includes(outcome)),
    ({ outcome }) => outcome,
  ).map((group) => `${group.length.toLocaleString("en")} ${group[0].outcome}`);
  const verdict = steady.length
    ? `${steady.length.toLocaleString("en")} of ${count(rows.length, "row")} got neither worse nor better. The others have no verdict`
    : "No row has a verdict";
  return `${verdict}: ${others.join(", ")}.`;
}

/** Ours before the peers, which are controls. */
function worstFirst(rows) {
  const order = [...OUTCOMES.keys()];
  return sortedBy(rows, ({ track, outcome, values: [before, after] }) => {
    const size = Math.abs(after - before) / Math.min(Math.abs(before), Math.abs(after));
    const place = [order.indexOf(outcome), Boolean(track.isPeer), track.metric !== "value"];
    return [...place, -Math.min(size || 0, Number.MAX_VALUE)];
  });
}
