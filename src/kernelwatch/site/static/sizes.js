// Providers against problem size at one commit, with the hardware limit drawn in.
"use strict";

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
  const benchmark = chooseBenchmark(view, benchmarks);
  const { axes, providerAxis } = benchmark;
  const metrics = canCompareProviders(benchmark)
    ? [...benchmark.metrics, SPEEDUP]
    : benchmark.metrics;
  const metric = view.choose("metric", metrics, (each) => each.key);
  const index = view.commit("commit", commits, benchmark.latest);
  const [{ values }, standings] = await Promise.all([
    loadCommit(machine, index),
    standingsAt(machine, [benchmark], () => index),
  ]);
  const [acrossOptions, across] = chooseAcross(view, benchmark);

  const all = tracksOf(benchmark, metric === SPEEDUP ? metrics[0] : metric);
  const present = all.filter((track) => !Number.isNaN(values[track.id]));
  const named = namedTrack(view, benchmark, all);
  const losses = standings.filter(({ outcome }) => outcome === "behind");
  const worstIn = (tracks) => losses.find((each) => tracks.some((t) => t.case === each.track.case));
  // A parameter of two values, such as a residual, becomes the dashed lines.
  const dashed = acrossOptions.find(
    (axis) => axis !== across && (axes[axis].labels.length === 2 || providerAxis === null),
  );
  const open = sweepValues(benchmark, across, [providerAxis, dashed], named);
  const chosen = chooseValues(view, benchmark, open, present, (group) => [
    group.includes(named),
    -(worstIn(group)?.speedup ?? 1),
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
      ...{ ...point, machine, commit, params: paramsOf(benchmark, track) },
      limit: limitOf(metric, point.value, values[sibling(benchmark, track, "limit_share")?.id]),
      history: trackAddress(view, benchmark, track, commit),
    };
  });
  const example = tracks.find((track) => track === named) ?? tracks[0];
  const record = example && (await recordBehind(machine, example, index));

  const csvRows = async () => {
    const withQuartiles = async (point) => {
      const { low, high } = await loadSeries(machine, point.track);
      return { ...point, low: low[index], high: high[index] };
    };
    const points = baseline ? sweep.points : await Promise.all(sweep.points.map(withQuartiles));
    return tidyRows(benchmark, metric, points);
  };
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
        csvRows,
      ),
    ),
    parameterFilters(view, benchmark, chosen),
  );
  const failure = ({ value }) =>
    value === null && record?.reason && html("p", { class: "reason bad" }, record.reason);
  const isMeasured = newestUpTo(catalogue, benchmark, index) === index;
  const content = [
    benchmarkHeading(benchmark),
    filters,
    section(
      "plot",
      null,
      html("p", {}, commitLine(view.site, commit)),
      newerNotice(view, commits, index, benchmark.latest),
      LIMITED_METRICS.includes(metric.key) &&
        lossesNote(view, benchmark, commit, standings, tracks),
      sweepReading(sweep, named, failure),
      sweep.values.some(isNumber)
        ? sweepChartParts(sweep)
        : notice(whyEmpty(sweep, isMeasured, present, baseline)),
      index === benchmark.latest && absenceNotices(benchmark, chosen, tracks),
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

function whyEmpty({ metric, values }, isMeasured, present, baseline) {
  if (!isMeasured) return "This benchmark was not measured at this commit.";
  if (!present.length) return `This commit's results lack the metric "${metricName(metric)}".`;
  if (!values.length) return "No measured case matches these filters.";
  if (values.every((value) => value === null)) return "Every case that is shown failed.";
  return `This commit has no result of ${baseline.name} to set these cases against.`;
}

/** One chart cannot show every shape, so it says how many losses lie outside it. */
function lossesNote(view, benchmark, commit, standings, tracks) {
  const compared = standings.filter(({ peer }) => peer);
  const losses = compared.filter(({ outcome }) => outcome === "behind");
  if (!losses.length) return null;
  const hidden = losses.filter((each) => !tracks.some((track) => track.case === each.track.case));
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
