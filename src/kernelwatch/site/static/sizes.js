// Providers against problem size at one commit, with the hardware limit drawn in.
"use strict";

const MOST_LEFT_OUT = 10;

async function sizesPage(view) {
  const { machine } = view;
  const catalogue = await loadCatalogue(machine);
  const { commits } = catalogue;
  const benchmarks = catalogue.benchmarks.filter((each) => each.sizeAxis !== null);
  const wanted = namedBenchmark(view, catalogue.benchmarks);
  if (!benchmarks.length || wanted?.sizeAxis === null) {
    const subject = wanted ? `${wanted.name} has no` : "No benchmark here has a";
    return messagePage(
      "Sizes",
      notice(`${subject} parameter to plot its results against.`),
      benchmarks.length > 0 && html("a", { href: view.link("sizes") }, "Show another benchmark"),
    );
  }
  const benchmark = wanted ?? (await chooseWorstBenchmark(view, commits, benchmarks));
  const { axes, providerAxis } = benchmark;
  const metrics = canCompareProviders(benchmark)
    ? [...benchmark.metrics, SPEEDUP]
    : benchmark.metrics;
  const metric = view.choose("metric", metrics, (each) => each.key);
  const index = view.commit("commit", commits, benchmark.latest);
  const [{ values, recordOf }, standings] = await Promise.all([
    loadResult(machine, index),
    standingsAt(machine, [benchmark], () => index),
  ]);
  const [acrossOptions, across] = chooseAcross(view, benchmark);

  const all = tracksOf(benchmark, metric === SPEEDUP ? metrics[0] : metric);
  const present = all.filter((track) => !Number.isNaN(values[track.id]));
  const named = namedTrack(view, benchmark, all);
  const troubles = troublesOf(benchmark, values, standings);
  const rankOf = new Map(troubles.map(({ track }, at) => [track.case, at]));
  const worstIn = (tracks) =>
    Math.min(troubles.length, ...tracks.map((track) => rankOf.get(track.case) ?? Infinity));
  // A parameter of two values, such as a residual, becomes the dashed lines.
  const dashed = acrossOptions.find(
    (axis) => axis !== across && (axes[axis].labels.length === 2 || providerAxis === null),
  );
  const troubled = troubles.map(({ track }) => track);
  const open = sweepValues(benchmark, across, [providerAxis, dashed], [named, ...troubled]);
  const chosen = chooseValues(view, benchmark, open, present, (group) => [
    group.includes(named),
    -worstIn(group),
  ]);
  const tracks = present.filter((track) => isChosen(track, chosen));

  const [baselines, baseline] = metric === SPEEDUP ? chooseBaseline(view, benchmark, present) : [];
  const read = baseline
    ? speedupReader(benchmark, values, present.filter(baseline.includes))
    : (track) => ({ value: values[track.id] });
  const commit = commits[index];
  const sweep = sweepOf(view, benchmark, metric, across, tracks, (track) => {
    const point = read(track);
    return {
      ...{ ...point, machine, commit, index, params: paramsOf(benchmark, track) },
      limit: limitOf(metric, point.value, values[sibling(benchmark, track, "limit_share")?.id]),
      history: trackAddress(view, benchmark, track, commit),
    };
  });
  const example = tracks.find((track) => track === named) ?? tracks[0];
  const record = example && (await recordBehind(machine, example, index));

  const filters = filterSection(
    [metricName(metric), baseline && `over ${baseline.name}`, narrowedValues(benchmark, chosen)],
    controls(
      benchmarkPicker(view, benchmarks, benchmark, {
        keptFor: (other) => (newestUpTo(catalogue, other, index) === index ? ["commit"] : []),
      }),
      commitPicker(view, "commit", "Commit", commits, index, measuredAt(catalogue, benchmark)),
      metricPicker(view, metrics, metric, ["scale"]),
      baseline &&
        setting(
          view,
          "baseline",
          "Over",
          baselines.map(({ key, name }) => [key, name]),
          baseline.key,
          ZOOM,
        ),
      sweepPickers(sweep, acrossOptions),
      csvButton(
        [benchmark.name, metric.key, baseline && `over ${baseline.name}`, shortHash(commit.hash)],
        () => sweepCsv(sweep),
      ),
    ),
    parameterFilters(view, benchmark, chosen),
  );
  const failure = ({ value }) =>
    value === null && record?.reason && html("p", { class: "reason bad" }, record.reason);
  const drawn = new Set(sweep.lines.flatMap((line) => line.tracks.map((track) => track.case)));
  const isDrawn = ({ track }) => drawn.has(track.case);
  const isAboutSpeed = LIMITED_METRICS.includes(metric.key);
  const listed = troubles.filter((each) => each.hasFailed || (isAboutSpeed && !isDrawn(each)));
  const isMeasured = newestUpTo(catalogue, benchmark, index) === index;
  const content = [
    benchmarkHeading(benchmark),
    filters,
    section(
      "plot",
      null,
      html("p", {}, commitLine(view.site, commit)),
      newerNotice(view, commits, index, benchmark.latest),
      isAboutSpeed && lossesNote(view, benchmark, commit, standings, isDrawn),
      sweepReading(sweep, named, failure),
      sweep.values.some(isNumber)
        ? sweepChartParts(sweep)
        : notice(whyEmpty(sweep, isMeasured, present, baseline)),
      index === benchmark.latest && absenceNotices(benchmark, chosen, tracks),
      troubleList(view, benchmark, listed, recordOf),
    ),
    sweep.lines.length > 0 && section("values", null, sweepTable(sweep)),
    aboutSection(benchmark, chosen, record),
  ];
  return {
    title: `${benchmark.name} by ${sweep.axis.name}`,
    content,
    chart: (element) => drawSweep(element, sweep, named),
  };
}

/** The one with a failure of ours or else with our worst loss, by its latest results. */
async function chooseWorstBenchmark(view, commits, benchmarks) {
  const named = view.namedCommit("commit", commits);
  const current = benchmarks.filter(({ isCurrent }) => isCurrent);
  const standings = await standingsAt(view.machine, current, (_, { latest }) => named ?? latest);
  const worst = standings.find(({ outcome }) => ["failing", "behind"].includes(outcome));
  return chooseBenchmark(view, benchmarks, (each) => [each === worst?.benchmark]);
}

/** Our failures, then our losses with the worst first, and then the failures of peers. */
function troublesOf(benchmark, values, standings) {
  const failed = tracksOf(benchmark, benchmark.metrics[0]).filter(({ id }) => values[id] === null);
  const [ours, peers] = [false, true].map((ofPeers) =>
    failed
      .filter((track) => Boolean(track.isPeer) === ofPeers)
      .map((track) => ({ track, hasFailed: true })),
  );
  return [...ours, ...standings.filter(({ outcome }) => outcome === "behind"), ...peers];
}

/** The failures with their reasons, and the losses that lie outside the chart. */
function troubleList(view, benchmark, troubles, recordOf) {
  const [shown, showAll] = limited(view, "rows", troubles, MOST_LEFT_OUT);
  const filters = benchmark.axes.map(({ name }) => `p.${name}`);
  const rows = shown.map(({ track, hasFailed, speedup, peer }) => {
    const href = view.changed({ ...without(...filters, ...ZOOM), line: caseKey(benchmark, track) });
    return {
      cells: [
        [
          html("a", { href, "data-reveal": "reading" }, caseName(paramsOf(benchmark, track))),
          track.isPeer && muted(" (peer)"),
          hasFailed && html("div", { class: "reason" }, recordOf(track)?.reason),
        ],
        html(
          "span",
          { class: "bad" },
          hasFailed
            ? "failed"
            : `${formatFactor(speedup)}, behind ${providerOf(benchmark, peer.track)}`,
        ),
      ],
    };
  });
  const title = "Failures, and losses outside this chart";
  const attributes = { id: "troubles", class: "stacked" };
  return (
    rows.length > 0 && [
      html("h3", {}, title),
      table(title, ["Case", "Outcome"], rows, attributes),
      showAll,
    ]
  );
}

function whyEmpty({ metric, values }, isMeasured, present, baseline) {
  if (!isMeasured) return "This benchmark was not measured at this commit.";
  if (!present.length) return `This commit's results lack the metric "${metricName(metric)}".`;
  if (!values.length) return "No measured case matches these filters.";
  if (values.every((value) => value === null)) return "Every case that is shown failed.";
  return `This commit has no result of ${baseline.name} to set these cases against.`;
}

/** One chart cannot show every shape, so it says how many losses lie outside it. */
function lossesNote(view, benchmark, commit, standings, isDrawn) {
  const compared = standings.filter(({ peer }) => peer);
  const losses = compared.filter(({ outcome }) => outcome === "behind");
  if (!losses.length) return null;
  const hidden = losses.filter((each) => !isDrawn(each));
  const href = view.link("peers", { benchmark: benchmark.name, commit: commit.hash });
  return html(
    "p",
    { id: "losses" },
    html(
      "a",
      { href, class: "bad" },
      `Behind the best peer in ${losses.length} of ${count(compared.length, "case")}`,
    ),
    hidden.length > 0 && `, of which this chart leaves out ${hidden.length}`,
    ".",
  );
}
