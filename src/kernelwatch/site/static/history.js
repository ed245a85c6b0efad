// The history of a benchmark: every provider over commits, and the evidence behind a chosen point.
"use strict";

const HISTORY_ZOOM = ["from", "to", "yrange"];

async function historyPage(view) {
  const { machine } = view;
  const catalogue = await loadCatalogue(machine);
  const { commits, benchmarks } = catalogue;
  const merits = (tracks) => historyMerits(catalogue, tracks);
  const benchmark = chooseBenchmark(view, benchmarks, (each) => merits(each.tracks));
  const metric = view.choose("metric", benchmark.metrics, (each) => each.key);
  const all = tracksOf(benchmark, metric);
  const named = namedTrack(view, benchmark, all);
  const open = allOf(benchmark, benchmark.providerAxis ?? 0);
  const chosen = chooseValues(view, benchmark, open, all, (group) => [
    group.includes(named),
    group.some((track) => isListed(benchmark, track)),
    ...merits(group),
  ]);
  const tracks = all.filter((track) => isChosen(track, chosen));
  const matching = linesOf(benchmark, tracks);
  const lines = await Promise.all(
    matching.slice(0, MOST_LINES).map(async (line) => {
      const [track] = line.tracks;
      const [series, marks] = await Promise.all([
        loadSeries(machine, track),
        loadMarks(machine, benchmark, track),
      ]);
      return { ...line, ...series, track, marks, key: caseKey(benchmark, track) };
    }),
  );

  const ends = [
    view.namedCommit("from", commits) ?? 0,
    view.namedCommit("to", commits) ?? commits.length - 1,
  ].sort((a, b) => a - b);
  const visible = [...commits.keys()].slice(ends[0], ends[1] + 1);
  const isLog = chooseLog(view, "scale", false);
  const line = named
    ? lines.find(({ track }) => track === named)
    : sortedBy(lines, ({ track }) => merits([track]).map((key) => -key))[0];
  if (line?.key) view.pin("line", line.key);
  const lastMeasured = visible.findLast((at) => !Number.isNaN((line ?? lines[0])?.values[at]));
  const point = { line, index: view.commit("commit", commits, lastMeasured ?? ends[1]) };
  const marks = systemMarks(benchmark, line ?? lines[0]).filter(
    ({ at }) => ends[0] < at && at <= ends[1],
  );
  const state = {
    ...{ view, catalogue, commits, benchmark, metric, chosen, named },
    ...{ matching, lines, marks, visible, point, isLog, yrange: view.range("yrange") },
  };

  const top = [benchmarkHeading(benchmark), historyFilters(state)];
  if (!lines.length) {
    const nothing = notice("No measured case matches these filters.");
    const content = [
      top,
      nothing,
      absenceNotices(benchmark, chosen, []),
      aboutSection(benchmark, chosen),
    ];
    return { title: benchmark.name, content };
  }
  const record = line && (await recordBehind(machine, line.track, point.index));
  return {
    title: benchmark.name,
    content: [
      top,
      chartSection(state, record),
      pointSection(state, record),
      eventsSection(state),
      aboutSection(benchmark, chosen, record),
    ],
    announcement:
      line &&
      `${line.name}, ${formatValue(line.values[point.index], metric.unit)} at ${shortHash(commits[point.index].hash)}`,
    chart: (element) => drawHistory(element, state),
  };
}

/** What makes tracks worth opening on: any history, an open regression, then a long history. */
function historyMerits(catalogue, tracks) {
  const most = (numberOf) => tracks.reduce((best, track) => Math.max(best, numberOf(track)), 0);
  const results = most((track) => resultCount(catalogue, track));
  return [results > 1, most((track) => track.openSize ?? 0), results];
}

function historyFilters(state) {
  const { view, catalogue, commits, benchmark, metric, chosen, visible, isLog } = state;
  const all = tracksOf(benchmark, metric);
  const pointsOf = async (track) => {
    const { values, low, high } = await loadSeries(view.machine, track);
    return visible.map((index) => ({
      machine: view.machine,
      commit: commits[index],
      params: paramsOf(benchmark, track),
      value: values[index],
      low: low[index],
      high: high[index],
    }));
  };
  const csvRows = async () => {
    const points = await Promise.all(state.matching.map(({ tracks: [track] }) => pointsOf(track)));
    return tidyRows(benchmark, metric, points.flat());
  };
  const hint = (values) => {
    const [hasHistory, , results] = historyMerits(
      catalogue,
      all.filter((each) => isChosen(each, values)),
    );
    return commits.length > 1 && !hasHistory && `No history: ${count(results, "result")}`;
  };
  const filters = parameterFilters(view, benchmark, chosen, {
    hint,
    follow: (values) => followLine(state, values),
  });
  return filterSection(
    [metricName(metric), narrowedValues(benchmark, chosen)],
    controls(
      benchmarkPicker(view, catalogue.benchmarks, benchmark, {
        keptFor: () => ["from", "to"],
        note: (each) => ` (${count(resultCount(catalogue, each), "commit")})`,
      }),
      metricPicker(view, benchmark.metrics, metric),
      scalePicker(view, "scale", "Axis", isLog),
      csvButton([benchmark.name, metric.key, "history"], csvRows),
    ),
    filters,
    filters &&
      filters.querySelector(".sparse") &&
      html(
        "p",
        { class: "muted small" },
        "Values in italics have no history yet: one result at most.",
      ),
  );
}

/** When the filters hide the chosen line, the choice moves to the nearest one of its provider. */
function followLine({ benchmark, metric, named, point }, values) {
  const { providerAxis } = benchmark;
  const current = point.line?.track ?? named;
  if (!current || providerAxis === null) return {};
  const distance = (track) => [track.at.filter((index, axis) => index !== current.at[axis]).length];
  const [nearest] = sortedBy(
    tracksOf(benchmark, metric).filter(
      (track) => isChosen(track, values) && track.at[providerAxis] === current.at[providerAxis],
    ),
    distance,
  );
  return nearest ? { line: caseKey(benchmark, nearest) } : {};
}

function systemMarks(benchmark, line) {
  const differences = ["the benchmark itself changed, so a new series starts"];
  const versions = benchmark.versions.slice(1).map(({ at }) => ({ at, differences }));
  return groupBy([...versions, ...(line?.marks.system ?? [])], ({ at }) => at)
    .map((group) => ({ at: group[0].at, differences: group.flatMap((each) => each.differences) }))
    .sort((a, b) => a.at - b.at);
}

const pointValues = (commits, line, index) => ({
  commit: commits[index].hash,
  line: line.key || null,
});

function movePoint(event, { view, commits, lines, visible, point }) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const line = point.line ?? lines[0];
  const measured = visible.filter((index) => !Number.isNaN(line.values[index]));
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
  point.line = lines[(lines.indexOf(line) + (turn ?? 0)) % lines.length];
  point.index = index ?? point.index;
  reveal("reading", "chart");
  location.replace(view.changed(pointValues(commits, point.line, point.index)));
}

function chartSection(state, record) {
  const { view, benchmark, metric, chosen, commits, lines, visible, isLog } = state;
  const values = lines.flatMap((line) => visible.map((index) => line.values[index]));
  return section(
    "plot",
    null,
    readingOf(state, record),
    tooManyLines(state.matching.length),
    unloggable(values, isLog),
    commits.length === 1 &&
      notice("Only one commit has been measured. The lines grow with each run."),
    chartPlace({
      tabindex: 0,
      role: "application",
      "aria-label": `${metricName(metric)} over commits. The arrow keys choose a commit and a line.`,
      onkeydown: (event) => movePoint(event, state),
    }),
    legend(lines),
    html(
      "p",
      { class: "muted small" },
      directionNote(metric),
      " ▲▼ mark a change, △▽ a suspected one, and ✖ a failure. Along the top, ◆ marks new machine",
      " code, and ◇ new registers, grids or the like. A band spans the quartiles. Choose a point for its evidence.",
    ),
    absenceNotices(
      benchmark,
      chosen,
      lines.map(({ track }) => track),
    ),
    controls(
      commits.length > 2 && [
        commitPicker(view, "from", "From", commits, visible[0]),
        commitPicker(view, "to", "To", commits, visible.at(-1)),
      ],
      zoomReset(view, HISTORY_ZOOM),
    ),
  );
}
