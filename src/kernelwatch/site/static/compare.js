// Any two commits side by side.
"use strict";

// Worst first, each with its tone.
const OUTCOMES = new Map([
  ["newly failing", "bad"],
  ["worse", "bad"],
  ["still failing", "bad"],
  ["missing", "warn"],
  ["better", "good"],
  ["fixed", "good"],
  ["new", "muted"],
  ["benchmark changed", "muted"],
  ["within noise", "muted"],
  ["same", "muted"],
]);
const UNCHANGED = ["within noise", "same"];
const OUTCOME_OF_VERDICT = {
  slower: "worse",
  faster: "better",
  same: "same",
  undecided: "within noise",
};

async function comparePage(view) {
  const { machine, site } = view;
  const { commits, benchmarks } = await loadCatalogue(machine);
  if (commits.length < 2) {
    return {
      title: "Compare",
      content: [
        heading("Compare two commits"),
        notice("Only one commit has been measured, so there is nothing to compare yet."),
      ],
    };
  }
  const after = view.commit("after", commits, commits.length - 1);
  const sides = [view.commit("before", commits, after ? after - 1 : 1), after];
  const [first, second] = sides.map((index) => commits[index]);
  view.pin("before", first.hash);
  view.pin("after", second.hash);
  const results = await Promise.all(
    sides.map(async (index) => ({
      ...(await loadCommit(machine, index)),
      evidence: await loadEvidence(machine, index),
    })),
  );
  const alpha = alphaAmong(sum(benchmarks.map((each) => testsIn(each, results))));

  const only = view.choose("benchmark", benchmarks, (each) => each.name);
  const scope = only ? [only] : benchmarks;
  // Across benchmarks, the first metric is a time for one and an error for another.
  const metrics = groupBy(
    scope.flatMap((each) => each.metrics),
    ({ key }) => key,
  ).map(([each]) => (only ? each : { key: each.key }));
  const metric = view.choose("metric", metrics, (each) => each.key) ?? metrics[0];
  const chosen = only && chooseValues(view, only, [...only.axes.keys()], only.tracks);
  const order = [...OUTCOMES.keys()];
  const rows = scope
    .flatMap((benchmark) =>
      tracksOf(benchmark, metric)
        .filter((track) => !chosen || isChosen(track, chosen))
        .map((track) => compareCase(benchmark, track, sides, results, alpha)),
    )
    .filter(({ values }) => !values.every(Number.isNaN))
    .sort((a, b) => order.indexOf(a.outcome) - order.indexOf(b.outcome) || b.size - a.size);
  const showsAll = view.get("show") !== "changed";
  const listed = rows.filter(({ outcome }) => showsAll || !UNCHANGED.includes(outcome));

  const csvRows = () => [
    [
      "machine",
      "environment",
      "benchmark",
      "metric",
      "case",
      "unit",
      "commit_before",
      "commit_after",
      "before",
      "after",
      "ratio",
      "outcome",
    ],
    ...listed.map(({ benchmark, track, unit, values, outcome }) => [
      machine.name,
      machine.environment,
      benchmark.name,
      metric.key,
      caseName(paramsOf(benchmark, track)),
      unit,
      first.hash,
      second.hash,
      ...values,
      values.every(isNumber) ? values[1] / values[0] : null,
      outcome,
    ]),
  ];
  const tallies = groupBy(rows, ({ outcome }) => outcome).map((group) => [
    html("strong", { class: OUTCOMES.get(group[0].outcome) }, group.length),
    ` ${group[0].outcome}`,
  ]);
  const columns = [
    "Case",
    { number: shortHash(first.hash) },
    { number: shortHash(second.hash) },
    { number: "Change" },
    "Outcome",
    "Evidence",
  ];
  const cases = table(
    "Cases",
    columns,
    listed.map((row) => compareRow(view, commits, sides, row)),
    { class: "stacked" },
  );
  const content = [
    heading("Compare two commits"),
    section(
      "filters",
      null,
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
        benchmarkPicker(view, benchmarks, only, [["", "All"]]),
        metricPicker(view, metrics, metric),
        setting(
          view,
          "show",
          "Show",
          [
            ["all", "All cases"],
            ["changed", "Changed cases"],
          ],
          showsAll ? "all" : "changed",
        ),
        csvButton(`${shortHash(first.hash)}-${shortHash(second.hash)}`, csvRows),
      ),
      only && parameterFilters(view, only, chosen),
    ),
    section(
      "summary",
      null,
      html("p", {}, "Before: ", commitLine(site, first)),
      html("p", {}, "After: ", commitLine(site, second)),
      bullets(tallies, { class: "tallies" }),
      remark(
        "Worse and better mean that the change reaches the case's threshold and stands out from the noise, by the same test as asv compare. ",
        second.hasEvidence && [
          "For a verdict from fresh measurements, run ",
          html("code", {}, `kernelwatch gate ${shortHash(first.hash)} ${shortHash(second.hash)}`),
          ".",
        ],
      ),
    ),
    section("cases", null, listed.length ? cases : remark("No case matches.")),
  ];
  return { title: `${shortHash(first.hash)} against ${shortHash(second.hash)}`, content };
}

/** The series that share the chance of a false alarm, whichever of them the page shows. */
function testsIn(benchmark, results) {
  return benchmark.metrics
    .flatMap((metric) => (metric.isRate ? [] : tracksOf(benchmark, metric)))
    .filter((track) => !isPeer(benchmark, track))
    .filter((track) => !results.every(({ values }) => Number.isNaN(values[track.id]))).length;
}

function compareCase(benchmark, track, sides, results, alpha) {
  const metric = benchmark.metrics.find(({ key }) => key === track.metric);
  const isTime = metric.isRate || metric.key === "value";
  const timerRevision = (record) =>
    isTime && record?.method === "graph" && (record.timer_revision ?? 1);
  const isHostTimed = (record) =>
    metric.key === "host_time" ||
    (["host", "steps"].includes(record?.method) && metric.key !== "rank_memory");
  const points = results.map(({ values, intervals, evidence }) => ({
    value: values[track.id],
    processes: evidence[track.id]?.record.values[metric.isRate ? "value" : metric.key] ?? [],
    interval: evidence[track.id]?.interval ?? intervals[track.id],
    threshold: (evidence[track.id] ?? track).threshold,
    signature: evidence[track.id]?.record.signature,
    quick: evidence[track.id]?.record.quick,
    onTheHost: isHostTimed(evidence[track.id]?.record),
    timerRevision: timerRevision(evidence[track.id]?.record),
  }));
  const values = points.map(({ value }) => value);
  const [before, after] = values;
  const size =
    before === after ? 0 : Math.abs(after - before) / Math.min(Math.abs(before), Math.abs(after));
  const outcome = () => {
    if (after === null) return before === null ? "still failing" : "newly failing";
    if (!isNumber(after)) return "missing";
    if (!isNumber(before)) return before === null ? "fixed" : "new";
    if (versionAt(benchmark, sides[0]) !== versionAt(benchmark, sides[1]))
      return "benchmark changed";
    return OUTCOME_OF_VERDICT[judgePair(...points, metric, alpha)];
  };
  return {
    benchmark,
    track,
    unit: metric.unit,
    values,
    size: Math.min(size || 0, Number.MAX_VALUE),
    outcome: outcome(),
  };
}

function compareRow(view, commits, sides, { benchmark, track, unit, values, outcome }) {
  const params = paramsOf(benchmark, track);
  const hashes = sides.map((index) => commits[index].hash);
  let details = null;
  const onclick = async ({ target }) => {
    const opens = target.getAttribute("aria-expanded") === "false";
    target.setAttribute("aria-expanded", String(opens));
    if (details) {
      details.hidden = !opens;
      return;
    }
    const cell = html("td", { colspan: 6 });
    details = html("tr", {}, cell);
    target.closest("tr").after(details);
    const records = Promise.all(
      sides.map((index) => recordBehind(view.machine, track, index)),
    );
    cell.append(
      await records.then(
        (found) => evidenceTable(benchmark, found, hashes.map(shortHash)),
        (error) => notice(error.message),
      ),
    );
  };
  return {
    cells: [
      [
        caseLink(
          view,
          { benchmark: benchmark.name, metric: track.metric },
          params,
          hashes[1],
          breakable(benchmark.name),
        ),
        " ",
        caseName(params),
        isPeer(benchmark, track) && muted(" (peer)"),
      ],
      ...values.map((value) => formatValue(value, unit)),
      values.every(isNumber) && outcome !== "benchmark changed" && formatChange(...values),
      badge(OUTCOMES.get(outcome), outcome),
      sides.some((index) => commits[index].hasEvidence)
        ? html("button", { class: "plain", "aria-expanded": "false", onclick }, "evidence")
        : muted("none"),
    ],
  };
}
