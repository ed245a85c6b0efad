// Lines against one parameter, as a chart and a table. The pages Sizes and GPUs share it.
"use strict";

const LOG_BEYOND_RATIO = 50;

/** The axes that a sweep can run along, and the one that it does. */
function chooseAcross(view, benchmark, excluded = null) {
  const { axes, providerAxis, sizeAxis } = benchmark;
  const options = [...axes.keys()].filter((axis) => axis !== providerAxis && axis !== excluded);
  return [options, view.choose("x", options, (axis) => axes[axis].name, sizeAxis ?? options[0])];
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

/** For `chooseValues`: all of these axes' values, but of `across` the main and `wanted` ones. */
function sweepValues(benchmark, across, others, wanted) {
  const open = allOf(benchmark, across, ...others);
  const main = mainSweep(benchmark.axes[across]);
  if (!main) return open;
  const shown = new Set([...main, ...wanted.map((track) => track?.at[across])]);
  return open.set(
    across,
    open.get(across).filter((at) => shown.has(at)),
  );
}

/**
 * `pointOf` gives a track's `{value, limit, baseline, machine, commit, index, params, history}`.
 * `lines` and `limits` are those that the chart has room for, and the table has all.
 */
function sweepOf(view, benchmark, metric, across, tracks, pointOf) {
  const axis = benchmark.axes[across];
  const allLines = linesOf(benchmark, tracks, across).map((line) => ({
    ...line,
    look: { ...line.look, isUnjoined: !axis.isNumeric },
    points: line.tracks
      .map((track) => ({ ...pointOf(track), track, at: track.at[across] }))
      .sort((a, b) => a.at - b.at),
  }));
  const allLimits = limitLines(allLines);
  // Each point takes the limit that is drawn for it, so that no reading or file gives another.
  for (const { members, points } of allLimits)
    for (const point of members.flatMap((line) => line.points))
      point.limit = points.find(({ at }) => at === point.at)?.value ?? NaN;
  const lines = allLines.slice(0, MOST_LINES);
  const limits = allLimits.filter(({ members }) => lines.includes(members[0]));
  const sizes = distinct(tracks.map((track) => track.at[across])).sort((a, b) => a - b);
  const numbers = sizes.map((at) => Number(axis.labels[at]));
  const values = lines.flatMap((line) => line.points).map(({ value }) => value);
  const measured = values.filter(isNumber);
  const isWide = (list) =>
    list.length > 0 && extentOf(list).reduce((a, b) => a > 0 && b > LOG_BEYOND_RATIO * a);
  const canLog = axis.isNumeric && numbers[0] > 0;
  return {
    ...{ view, benchmark, metric, axis, sizes, lines, limits, allLines, allLimits, values, canLog },
    points: allLines.flatMap((line) => line.points),
    isLogX: canLog && chooseLog(view, "xscale", isWide(numbers)),
    isLog:
      measured.length > 0 && chooseLog(view, "scale", !metric.higherIsBetter && isWide(measured)),
    xrange: view.range("xrange"),
    yrange: view.range("yrange"),
  };
}

/** A speed-up has no quartiles. */
async function sweepCsv({ benchmark, metric, points }) {
  const withQuartiles = async (point) => {
    if (metric.key === "speedup") return point;
    const { low, high } = await loadSeries(point.machine, point.track);
    return { ...point, low: low[point.index], high: high[point.index] };
  };
  return tidyRows(benchmark, metric, await Promise.all(points.map(withQuartiles)));
}

function sweepPickers({ view, benchmark, axis, isLog, isLogX, canLog }, acrossOptions) {
  const names = acrossOptions.map((each) => benchmark.axes[each].name);
  // Both parameters get the values that suit their new roles.
  const turnTo = (name) =>
    view.go({ ...without(`p.${name}`, `p.${axis.name}`, "xscale", "scale", ...ZOOM), x: name });
  return [
    names.length > 1 &&
      picker(
        "x",
        "Against",
        names.map((name) => [name, name]),
        axis.name,
        turnTo,
      ),
    scalePicker(view, "scale", "Axis", isLog),
    canLog && scalePicker(view, "xscale", "Size axis", isLogX),
  ];
}

/** The point that was clicked or tapped, as text. */
function sweepReading({ benchmark, metric, points }, named, more = () => null) {
  if (!named) return null;
  const point = points.find(({ track }) => track.case === named.case);
  const name = caseName(paramsOf(benchmark, named));
  const box = (...children) => html("div", { id: "reading", tabindex: -1 }, children);
  if (!point) return box(notice(`The chosen point, ${name}, is not among those shown.`));
  const { value, limit, baseline, history } = point;
  return box(
    html(
      "p",
      {},
      html("strong", {}, name),
      " ",
      html(
        "strong",
        { class: value === null ? "value bad" : "value" },
        formatValue(value, metric.unit),
      ),
      baseline && ` over ${baseline}`,
      isNumber(limit) && muted(` (${formatValue(limit, metric.unit)} at the limit)`),
      " ",
      html("a", { id: "its-history", href: history }, "History and evidence"),
    ),
    more(point),
  );
}

function sweepChartParts({ view, metric, axis, lines, limits, values, allLines, isLog }) {
  return [
    tooManyLines(allLines.length),
    unloggable(values, isLog),
    chartPlace({
      role: "img",
      "aria-label": `${metricName(metric)} against ${axis.name}. The table below has the values.`,
    }),
    legend([...lines, ...limits]),
    html(
      "p",
      { class: "muted small" },
      directionNote(metric),
      limits.length > 0 && " The limit follows from the GPU's measured copy or matrix rate.",
      " Choose a point for its value. ",
      zoomReset(view, ZOOM),
    ),
  ];
}

function sweepTable({ metric, axis, sizes, lines, limits, allLines, allLimits }) {
  const rows = [...allLines, ...allLimits].map((line) => {
    const { name, look, points } = line;
    const cells = sizes.map((at) => {
      const point = points.find((each) => each.at === at);
      if (!point || Number.isNaN(point.value)) return muted("–");
      const text = formatValue(point.value, metric.unit);
      const link = { href: point.history, class: point.value === null && "bad" };
      return point.history ? html("a", link, text) : muted(text);
    });
    const mark = (lines.includes(line) || limits.includes(line)) && swatch(look);
    return { cells: [html("span", { class: "line-name" }, mark, name), ...cells] };
  });
  const corner = `${metricName(metric)} by ${axis.name}`;
  return table(corner, [corner, ...sizes.map((at) => ({ number: axis.labels[at] }))], rows);
}
