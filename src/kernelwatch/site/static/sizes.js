// Providers against problem size at one commit, with the hardware limit drawn in.
"use strict";

const SPEEDUP = { key: "speedup", unit: "×", higherIsBetter: true };
const LIMITED_METRICS = ["value", "bandwidth", "tflops", "limit_share", "speedup"];
const LOG_BEYOND_RATIO = 50;

async function sizesPage(view) {
  const { machine } = view;
  const [catalogue] = await Promise.all([loadCatalogue(machine), loadPlotly(view.site)]);
  const { commits } = catalogue;
  const benchmarks = catalogue.benchmarks.filter((each) => each.sizeAxis !== null);
  if (!benchmarks.length) {
    return {
      title: "Sizes",
      content: [
        heading("Sizes"),
        notice("No benchmark here has a parameter to plot its results against."),
      ],
    };
  }
  const benchmark = chooseBenchmark(view, benchmarks);
  const { axes, providerAxis } = benchmark;
  const canCompare = benchmark.measuresSpeed && axes[providerAxis]?.labels.length > 1;
  const metrics = canCompare ? [...benchmark.metrics, SPEEDUP] : benchmark.metrics;
  const metric = view.choose("metric", metrics, (each) => each.key) ?? metrics[0];
  const index = view.commit("commit", commits, benchmark.latest);
  const results = await loadCommit(machine, index);
  const sizeAxes = [...axes.keys()].filter((axis) => axis !== providerAxis);
  const across = view.choose("x", sizeAxes, (axis) => axes[axis].name) ?? benchmark.sizeAxis;

  const present = tracksOf(benchmark, metric === SPEEDUP ? metrics[0] : metric).filter(
    (track) => !Number.isNaN(results.values[track.id]),
  );
  // A parameter of two values, such as a residual, becomes the dashed lines.
  const dashed = sizeAxes.find(
    (axis) => axis !== across && (axes[axis].labels.length === 2 || providerAxis === null),
  );
  const chosen = chooseValues(view, benchmark, [providerAxis, across, dashed], present);
  if (!view.query.has(`p.${axes[across].name}`))
    chosen[across] = mainSweep(axes[across]) ?? chosen[across];
  const tracks = present.filter((track) => isChosen(track, chosen));
  const baselines = baselinesOf(benchmark, present);
  const baseline = view.choose("baseline", baselines, (each) => each.key) ?? baselines[0];
  const pointOf = pointReader(
    benchmark,
    metric,
    results,
    present.filter((track) => baseline?.includes(track)),
  );
  const matching = linesOf(benchmark, tracks, across);
  const lines = matching.slice(0, MOST_LINES).map((line) => ({
    ...line,
    points: line.tracks
      .map((track) => ({ ...pointOf(track), track, at: track.at[across] }))
      .sort((a, b) => a.at - b.at),
  }));

  const axis = axes[across];
  const sizes = [...new Set(tracks.map((track) => track.at[across]))].sort((a, b) => a - b);
  const numbers = sizes.map((at) => Number(axis.labels[at]));
  const canLog = axis.isNumeric && numbers[0] > 0;
  const values = lines.flatMap(({ points }) => points.map(({ value }) => value));
  const positive = values.filter((value) => value > 0);
  const isWide = (list) => Math.max(...list) > LOG_BEYOND_RATIO * Math.min(...list);
  const wantsLog = (name, byDefault) =>
    (view.get(name) ?? (byDefault ? "log" : "linear")) === "log";
  const isLogX = canLog && wantsLog("xscale", isWide(numbers));
  const isLog = wantsLog(
    "scale",
    !metric.higherIsBetter && positive.length === values.length && isWide(positive),
  );
  const limits = limitLines(lines);
  const state = {
    view,
    benchmark,
    metric,
    commit: commits[index],
    axis,
    sizes,
    lines,
    limits,
    isLog,
    isLogX,
  };

  const csvPoints = () =>
    lines.flatMap(({ points }) => points.map((point) => ({ ...point, commit: commits[index] })));
  const chart = html("div", {
    id: "chart",
    class: "chart",
    role: "img",
    "aria-label": `${metricName(metric)} against ${axis.name}. The table below has the values.`,
  });
  const hasValues = values.some(isNumber);
  const content = [
    benchmarkHeading(benchmark),
    section(
      "filters",
      null,
      controls(
        benchmarkPicker(view, benchmarks, benchmark),
        commitPicker(view, "commit", "Commit", commits, index),
        metricPicker(view, metrics, metric),
        metric === SPEEDUP &&
          baseline &&
          setting(
            view,
            "baseline",
            "Over",
            baselines.map(({ key, name }) => [key, name]),
            baseline.key,
          ),
        sizeAxes.length > 1 &&
          picker(
            "x",
            "Against",
            sizeAxes.map((each) => [axes[each].name, axes[each].name]),
            axis.name,
            (name) => view.go({ x: name, [`p.${name}`]: null }),
          ),
        scalePicker(view, "scale", "Axis", isLog),
        canLog && scalePicker(view, "xscale", "Size axis", isLogX),
        csvButton(`${benchmark.name}-${shortHash(commits[index].hash)}`, () =>
          tidyRows(machine, benchmark, metric, csvPoints()),
        ),
      ),
      parameterFilters(view, benchmark, chosen),
    ),
    section(
      "plot",
      null,
      tooManyLines(matching.length),
      unloggable(values, isLog),
      hasValues
        ? [
            chart,
            legend([...lines, ...limits]),
            remark(
              directionNote(metric),
              limits.length > 0 && " The limit is this GPU's measured copy or matrix rate.",
            ),
          ]
        : notice(
            present.length
              ? "No measured case matches these filters."
              : "This commit has no results for this benchmark.",
          ),
      index === benchmark.latest && absenceNotices(benchmark.absent),
    ),
    lines.length > 0 && section("values", commitLine(view.site, commits[index]), sizesTable(state)),
    aboutSection(
      benchmark,
      chosen,
      tracks.length > 0 && (await recordBehind(machine, tracks[0], index)),
    ),
  ];
  return {
    title: `${benchmark.name} by ${axis.name}`,
    content,
    draw: () => hasValues && drawSizes(chart, state),
  };
}

/** The evenly spaced sizes, if they are most of all and a few far-off ones would squash them. */
function mainSweep({ labels, isNumeric }) {
  if (!isNumeric) return null;
  const sizes = labels.map(Number);
  const sweeps = [...sizes.keys()].map((start) => {
    const step = sizes[start + 1] - sizes[start];
    return [...sizes.keys()].filter(
      (at) => at >= start && sizes[at] === sizes[start] + (at - start) * step,
    );
  });
  const longest = sweeps.reduce((best, sweep) => (sweep.length > best.length ? sweep : best));
  const isSquashed = sizes.at(-1) > 4 * sizes[longest.at(-1)];
  return isSquashed && longest.length >= Math.max(5, 0.75 * sizes.length) ? longest : null;
}

/** What a speed-up can be taken over: the best peer of each case, or one provider. */
function baselinesOf(benchmark, present) {
  const { providerAxis, axes } = benchmark;
  const providers = (axes[providerAxis]?.labels ?? []).map((name, at) => ({
    key: name,
    name,
    includes: (track) => track.at[providerAxis] === at,
  }));
  const bestPeer = {
    key: "",
    name: "the best peer",
    includes: (track) => isPeer(benchmark, track),
  };
  return [bestPeer, ...providers].filter((baseline) => present.some(baseline.includes));
}

/** A function from a track to its value, its quartiles, and its value at the hardware limit. */
function pointReader(benchmark, metric, { values, low, high }, baselineTracks) {
  const shapeOf = (track) => track.at.filter((_, axis) => axis !== benchmark.providerAxis).join();
  const cost = (track) =>
    values[track.id] > 0 ? values[track.id] ** (benchmark.metrics[0].higherIsBetter ? -1 : 1) : NaN;
  const speedup = (track) => {
    const rivals = baselineTracks
      .filter((other) => shapeOf(other) === shapeOf(track))
      .map(cost)
      .filter(isNumber);
    return values[track.id] === null
      ? null
      : rivals.length
        ? Math.min(...rivals) / cost(track)
        : NaN;
  };
  return (track) => {
    const point =
      metric === SPEEDUP
        ? { value: speedup(track) }
        : { value: values[track.id], low: low[track.id], high: high[track.id] };
    const share = LIMITED_METRICS.includes(metric.key)
      ? values[sibling(benchmark, track, "limit_share")?.id] / 100
      : NaN;
    const limit = metric.higherIsBetter ? point.value / share : point.value * share;
    return { ...point, limit: limit > 0 ? limit : NaN };
  };
}

/** One per kind of dash, or a single one where they coincide, as they do for a bandwidth. */
function limitLines(lines) {
  const limitOf = (group) =>
    groupBy(
      group.flatMap(({ points }) => points).filter(({ limit }) => isNumber(limit)),
      ({ at }) => at,
    )
      .map((points) => ({ at: points[0].at, value: median(points.map(({ limit }) => limit)) }))
      .sort((a, b) => a.at - b.at);
  const line = (name, dash, points) => ({
    name,
    points,
    look: { colour: themeColour("muted"), dash },
  });
  const overall = limitOf(lines);
  const each = groupBy(lines, ({ variant }) => variant).map((group) =>
    line(`hardware limit, ${group[0].variant}`, group[0].look.dash, limitOf(group)),
  );
  const coincides = ({ at, value }) =>
    Math.abs(value / overall.find((point) => point.at === at).value - 1) < 0.01;
  const limits = each.every(({ points }) => points.every(coincides))
    ? [line("hardware limit", "solid", overall)]
    : each;
  return limits.filter(({ points }) => points.length);
}

function pointAddress({ view, benchmark, commit }, track) {
  const filters = caseFilters(paramsOf(benchmark, track).filter(([name]) => name !== "provider"));
  return view.link("history", {
    benchmark: benchmark.name,
    metric: track.metric,
    ...filters,
    commit: commit.hash,
    line: caseKey(benchmark, track),
  });
}

function sizesTable(state) {
  const { metric, axis, sizes, lines, limits } = state;
  const [size, unit] = scaleFor(
    median(lines.flatMap(({ points }) => points.map(({ value }) => value)).filter(isNumber)),
    metric.unit,
  );
  const rows = [...lines, ...limits].map(({ name, look, points }) => {
    const cells = sizes.map((at) => {
      const point = points.find((each) => each.at === at);
      const text = formatValue(point ? point.value && point.value / size : NaN, "");
      return point?.track
        ? html("a", { href: pointAddress(state, point.track) }, text)
        : muted(text);
    });
    return { cells: [html("span", { class: "line-name" }, swatch(look), name), ...cells] };
  });
  const corner = `${metricName(metric)}${unit ? ` (${unit})` : ""} by ${axis.name}`;
  return table(corner, [corner, ...sizes.map((at) => ({ number: axis.labels[at] }))], rows);
}

async function drawSizes(element, state) {
  const { metric, axis, sizes, lines, limits, isLog, isLogX } = state;
  const values = lines.flatMap(({ points }) => points.map(({ value }) => value));
  const [yaxis, size] = valueAxis(metric, values, isLog);
  const position = (at) => (axis.isNumeric ? Number(axis.labels[at]) : sizes.indexOf(at));
  const traceOf = (line, role) =>
    lineTrace(line, {
      meta: { role, line: line.name },
      x: line.points.map(({ at }) => position(at)),
      y: line.points.map(({ value }) => (isNumber(value) ? value / size : null)),
      customdata: line.points.map(({ track }) => track && pointAddress(state, track)),
      hovertext: line.points.map(({ at, value }) =>
        [line.name, `${axis.name}=${axis.labels[at]}`, formatValue(value, metric.unit)]
          .map(plainLabel)
          .join("<br>"),
      ),
    });
  const limitTraces = limits.map((line) => {
    const trace = traceOf(line, "limit");
    // A line through one point would not show.
    const marker = {
      symbol: "line-ew-open",
      size: line.points.length > 1 ? 1 : 40,
      color: line.look.colour,
      line: { width: 2 },
    };
    return { ...trace, marker };
  });
  const ticks = axis.isNumeric
    ? spacedTicks(
        sizes,
        (at) => (isLogX ? Math.log(position(at)) : position(at)),
        element.clientWidth,
      )
    : sizes;
  const traces = lines.map((line) => traceOf(line, "line"));
  // The first providers, which are ours, end up on top.
  await plot(element, [...limitTraces, ...traces.toReversed()], {
    xaxis: {
      title: { text: plainLabel(axis.name), standoff: 8 },
      type: isLogX ? "log" : "linear",
      tickvals: ticks.map(position),
      ticktext: ticks.map((at) => plainLabel(axis.labels[at])),
      fixedrange: true,
    },
    yaxis: {
      ...yaxis,
      range: valueRange(
        traces.flatMap(({ y }) => y),
        limitTraces.flatMap(({ y }) => y),
        isLog,
      ),
    },
  });
  element.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata) location.hash = customdata;
  });
}

/** At small sizes the limit is orders of magnitude off. It may leave the chart, not squash it. */
function valueRange(values, limits, isLog) {
  const usable = (numbers) =>
    numbers.filter((number) => isNumber(number) && (number > 0 || !isLog));
  const [least, most] = [Math.min(...usable(values)), Math.max(...usable(values))];
  if (!(least > 0 && isNumber(least))) return undefined;
  const shown = [
    least,
    most,
    ...usable(limits).map((limit) => Math.max(least / 2, Math.min(2 * most, limit))),
  ];
  return isLog
    ? [Math.log10(Math.min(...shown) / 1.1), Math.log10(1.1 * Math.max(...shown))]
    : [0, 1.05 * Math.max(...shown)];
}

/** The measured sizes whose labels do not touch. */
function spacedTicks(sizes, place, width) {
  const gap = ((place(sizes.at(-1)) - place(sizes[0])) * 55) / width;
  return sizes.reduce(
    (kept, at) => (kept.length && place(at) - place(kept.at(-1)) < gap ? kept : [...kept, at]),
    [],
  );
}
