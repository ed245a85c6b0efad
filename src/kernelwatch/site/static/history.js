// The history of a benchmark: every provider over commits, and the evidence behind a chosen point.
"use strict";

async function historyPage(view) {
  const { machine } = view;
  const [{ commits, benchmarks }] = await Promise.all([
    loadCatalogue(machine),
    loadPlotly(view.site),
  ]);
  const benchmark = chooseBenchmark(view, benchmarks);
  const metric =
    view.choose("metric", benchmark.metrics, (each) => each.key) ?? benchmark.metrics[0];
  const latest = await loadCommit(machine, benchmark.latest);
  const all = tracksOf(benchmark, metric);
  const current = all.filter((track) => !Number.isNaN(latest.values[track.id]));
  const chosen = chooseValues(
    view,
    benchmark,
    [benchmark.providerAxis ?? 0],
    current.length ? current : all,
  );
  const matching = linesOf(
    benchmark,
    all.filter((track) => isChosen(track, chosen)),
  );
  const lines = await Promise.all(
    matching.slice(0, MOST_LINES).map(async (line) => {
      const [track] = line.tracks;
      const { series, marks } = await loadSeries(machine, track);
      return { ...line, ...series[track.id], track, marks, key: caseKey(benchmark, track) };
    }),
  );

  const ends = [
    view.commit("from", commits, 0),
    view.commit("to", commits, commits.length - 1),
  ].sort((a, b) => a - b);
  const visible = [...commits.keys()].slice(ends[0], ends[1] + 1);
  const isLog = view.get("scale") === "log";
  const points = () =>
    lines.flatMap(({ track, values, low, high }) =>
      visible.map((index) => ({
        commit: commits[index],
        track,
        value: values[index],
        low: low[index],
        high: high[index],
      })),
    );
  const top = [
    benchmarkHeading(benchmark),
    section(
      "filters",
      null,
      controls(
        benchmarkPicker(view, benchmarks, benchmark),
        metricPicker(view, benchmark.metrics, metric),
        scalePicker(view, "scale", "Axis", isLog),
        csvButton(`${benchmark.name}-history`, () =>
          tidyRows(machine, benchmark, metric, points()),
        ),
      ),
      parameterFilters(view, benchmark, chosen),
    ),
  ];
  if (!lines.length) {
    return {
      title: benchmark.name,
      content: [
        top,
        notice("No measured case matches these filters."),
        aboutSection(benchmark, chosen),
      ],
    };
  }

  const line = lines.find(({ key }) => key === view.get("line")) ?? lines[0];
  const lastMeasured = visible.findLast((index) => !Number.isNaN(line.values[index])) ?? ends[1];
  const point = { line, index: view.commit("commit", commits, lastMeasured) };
  const marks = marksOf(benchmark, line).filter(({ at }) => ends[0] < at && at <= ends[1]);
  const state = { view, benchmark, metric, commits, lines, marks, visible, point, isLog };
  const record = await recordBehind(machine, line.track, point.index);
  const chart = html("div", {
    id: "chart",
    class: "chart",
    tabindex: 0,
    role: "application",
    "aria-label": `${metricName(metric)} over commits. The arrow keys choose a commit and a line.`,
    onkeydown: (event) => movePoint(event, state),
  });
  return {
    title: benchmark.name,
    content: [
      top,
      chartSection(state, chart, matching.length),
      pointSection(state, record),
      eventsSection(state),
      aboutSection(benchmark, chosen, record),
    ],
    announcement: `${line.name}, ${formatValue(line.values[point.index], metric.unit)} at ${shortHash(commits[point.index].hash)}`,
    draw: () => drawHistory(chart, state),
  };
}

function marksOf(benchmark, line) {
  const versions = benchmark.versions
    .slice(1)
    .map(({ at }) => ({
      at,
      differences: ["the benchmark itself changed, so a new series starts"],
    }));
  return groupBy([...versions, ...line.marks], ({ at }) => at)
    .map((group) => ({
      at: group[0].at,
      differences: group.flatMap(({ differences }) => differences),
    }))
    .sort((a, b) => a.at - b.at);
}

function movePoint(event, { view, commits, lines, visible, point }) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const measured = visible.filter((index) => !Number.isNaN(point.line.values[index]));
  const index = {
    ArrowLeft: measured.findLast((each) => each < point.index),
    ArrowRight: measured.find((each) => each > point.index),
    Home: measured[0],
    End: measured.at(-1),
  }[event.key];
  const turn = { ArrowUp: lines.length - 1, ArrowDown: 1 }[event.key];
  if (index === undefined && turn === undefined) return;
  event.preventDefault();
  // Changed in place, so that a key pressed before the next drawing continues from here.
  point.line = lines[(lines.indexOf(point.line) + (turn ?? 0)) % lines.length];
  point.index = index ?? point.index;
  location.replace(
    view.changed({ commit: commits[point.index].hash, line: point.line.key || null }),
  );
}

function chartSection({ view, benchmark, metric, commits, lines, visible, isLog }, chart, total) {
  const isZoomed = visible.length < commits.length;
  return section(
    "plot",
    null,
    tooManyLines(total),
    unloggable(
      lines.flatMap(({ values }) => visible.map((index) => values[index])),
      isLog,
    ),
    commits.length === 1 &&
      notice("Only one commit has been measured. The lines grow with each run."),
    chart,
    legend(lines),
    remark(
      directionNote(metric),
      " A band spans the quartiles of a result's samples. ▲▼ mark a change, △▽ a suspected one, and ✖ a failure.",
      " Click a point or use the arrow keys for its evidence.",
    ),
    absenceNotices(benchmark.absent),
    commits.length > 2 &&
      controls(
        commitPicker(view, "from", "From", commits, visible[0]),
        commitPicker(view, "to", "To", commits, visible.at(-1)),
        isZoomed && html("a", { href: view.changed({ from: null, to: null }) }, "Show all commits"),
      ),
  );
}

function pointSection({ view, benchmark, metric, commits, lines, point }, record) {
  const { index } = point;
  const commit = commits[index];
  const show = (value) => formatValue(value, metric.unit);
  const previousOf = ({ values }) =>
    values.findLastIndex((value, at) => at < index && isNumber(value));
  const rows = lines.map((line, position) => {
    const previous = previousOf(line);
    const isComparable =
      previous >= 0 &&
      isNumber(line.values[index]) &&
      versionAt(benchmark, previous) === versionAt(benchmark, index);
    const link = {
      id: `line-${position}`,
      href: view.changed({ commit: commit.hash, line: line.key || null }),
      "aria-current": line === point.line && "true",
    };
    return {
      class: line === point.line && "chosen",
      cells: [
        html("a", link, swatch(line.look), line.name),
        show(line.values[index]),
        isNumber(line.low[index]) && `${show(line.low[index])} to ${show(line.high[index])}`,
        isComparable && formatChange(line.values[previous], line.values[index]),
      ],
    };
  });
  const previous = previousOf(point.line);
  const elsewhere = { benchmark: benchmark.name, metric: metric.key };
  return section(
    "point",
    commitLine(view.site, commit),
    controls(
      commitPicker(view, "commit", "Commit", commits, index),
      previous >= 0 &&
        html(
          "a",
          {
            href: view.link("compare", {
              ...elsewhere,
              before: commits[previous].hash,
              after: commit.hash,
            }),
          },
          "Compare with the result before",
        ),
      benchmark.sizeAxis !== null &&
        html(
          "a",
          { href: view.link("sizes", { ...elsewhere, commit: commit.hash }) },
          "All sizes at this commit",
        ),
    ),
    table(
      "Values at this commit",
      [
        "Line",
        { number: metricName(metric) },
        { number: "Quartiles" },
        { number: "Since the result before" },
      ],
      rows,
      { class: "stacked" },
    ),
    html(
      "h3",
      {},
      `Evidence for ${caseName(paramsOf(benchmark, point.line.track)) || point.line.name}`,
    ),
    evidenceTable(benchmark, [record]),
    benchmark.isCurrent && [
      html("h3", {}, "Measure it again"),
      commandBox("command", reproduceCommand(benchmark, point.line.track, commit)),
    ],
  );
}

function eventsSection({ view, metric, commits, lines, marks, visible }) {
  const changes = lines
    .flatMap((line) => line.changes.map((change) => ({ ...change, line })))
    .filter(({ at }) => visible[0] <= at && at <= visible.at(-1))
    .sort((a, b) => b.at - a.at);
  const rows = changes.map((change) => ({
    cells: [
      commitLine(view.site, commits[change.at]),
      html(
        "a",
        { href: view.changed({ commit: commits[change.at].hash, line: change.line.key || null }) },
        change.line.name,
      ),
      html(
        "span",
        { class: { worse: "bad", better: "good" }[change.kind] },
        `${formatChange(change.old, change.new)} ${changeWords(change)}`,
      ),
      `${formatValue(change.old, change.unit)} → ${formatValue(change.new, change.unit)}`,
      change.causes.map(withArrows).join("; "),
    ],
  }));
  const columns = [
    "Commit",
    "Line",
    { number: metric.isRate ? "Change in time" : "Change" },
    { number: "Level" },
    "Cause",
  ];
  const markItems = marks.map(({ at, differences }) =>
    html(
      "li",
      {},
      commitLink(view.site, commits[at].hash),
      ` ${withArrows(differences.join("; "))}`,
    ),
  );
  return section(
    "events",
    "Changes",
    rows.length
      ? table("Changes", columns, rows, { class: "stacked" })
      : remark("None found in these lines."),
    marks.length > 0 && [
      html("h3", {}, "Dotted marks: what else changed"),
      html("ol", { id: "marks" }, markItems),
    ],
  );
}
