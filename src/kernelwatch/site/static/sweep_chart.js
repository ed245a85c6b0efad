// Draws a sweep: a line per provider against one parameter, with the hardware limit.
"use strict";

// Of the chart's width, the value axis and the margins take about this much.
const AXIS_PIXELS = 105;
const CATEGORY_HALF_WIDTH = 0.4;

/** At small sizes the limit is orders of magnitude off. It may leave the chart, not squash it. */
function sweepRange(values, limits, isLog) {
  const [least, most] = extentOf(drawable(values, isLog));
  if (!(least >= 0 && most > 0)) return paddedRange(values, isLog);
  const near = drawable(limits, isLog).map((each) => Math.max(least / 2, Math.min(2 * most, each)));
  const shown = [least, most, ...near];
  return isLog ? paddedRange(shown, true) : paddedRange([0, ...shown], false, least > 0 ? 0 : 0.03);
}

function sizeAxisOf({ axis, sizes, isLogX, xrange }, width) {
  const labels = sizes.map((at) => axis.labels[at]);
  const title = { text: plainLabel(axis.name), standoff: 8 };
  if (!axis.isNumeric)
    return { title, range: xrange ?? [-0.5, sizes.length - 0.5], ...categoryTicks(labels, width) };
  const range = xrange ?? paddedRange(labels.map(Number), isLogX, 0.04, 0.04);
  return {
    title,
    type: isLogX ? "log" : "linear",
    range: isLogX ? range.map(Math.log10) : range,
    ...numberTicks(labels, range, isLogX, width),
  };
}

async function drawSweep(element, sweep, named) {
  const { view, benchmark, metric, axis, sizes, lines, limits, values, isLog } = sweep;
  const position = (at) => (axis.isNumeric ? Number(axis.labels[at]) : sizes.indexOf(at));
  // Nothing lies between two categories, so their points stand side by side, without a line.
  const shift = (line) =>
    axis.isNumeric || !lines.includes(line)
      ? 0
      : (lines.indexOf(line) - (lines.length - 1) / 2) * Math.min(0.1, 0.7 / lines.length);
  const traceOf = (line, role, points = line.points) =>
    lineTrace(line, {
      meta: { role, line: line.name },
      mode: axis.isNumeric ? "lines+markers" : "markers",
      x: points.map(({ at }) => position(at) + shift(line)),
      y: points.map(({ value }) => (isNumber(value) ? value : null)),
      customdata: points.map(({ track }) => track && caseKey(benchmark, track)),
      hovertext: points.map(({ at, value }) =>
        [line.name, `${axis.name}=${axis.labels[at]}`, formatValue(value, metric.unit)]
          .map(plainLabel)
          .join("<br>"),
      ),
    });
  const traces = lines.map((line) => {
    const trace = traceOf(line, "line");
    return axis.isNumeric ? trace : { ...trace, marker: markerOf(line.look, 10) };
  });
  const limitTraces = limits.map((line) => {
    const size = line.points.length > 1 ? 1 : 36;
    const marker = { symbol: "line-ew-open", size, color: line.look.colour, line: { width: 2 } };
    const trace = { ...traceOf(line, "limit"), marker, hoverinfo: "skip" };
    if (axis.isNumeric) return trace;
    // A stroke across each category, which unlike a marker can be dashed.
    const x = trace.x.flatMap((at) => [at - CATEGORY_HALF_WIDTH, at + CATEGORY_HALF_WIDTH, null]);
    return { ...trace, mode: "lines", x, y: trace.y.flatMap((y) => [y, y, null]) };
  });
  const failures = lines
    .map((line) => ({ line, points: line.points.filter(({ value }) => value === null) }))
    .filter(({ points }) => points.length)
    .map(({ line, points }, lane) => ({
      ...traceOf(line, "failure", points),
      mode: "markers",
      y: points.map(() => laneHeight(lane)),
      yaxis: "y2",
      marker: { symbol: "x", size: 10, color: line.look.colour },
    }));
  const below = stripHeight(failures);
  const rings = lines.flatMap((line) =>
    line.points
      .filter(({ track, value }) => track.case === named?.case && isNumber(value))
      .map(({ at, value }) => ringTrace(line.name, position(at) + shift(line), value)),
  );
  const limitValues = limitTraces.flatMap(({ y }) => y);
  const range =
    sweep.yrange ??
    paddedRange(sweepRange(values, limitValues, isLog), isLog, below / (1 - below), 0);
  const xaxis = sizeAxisOf(sweep, element.clientWidth - AXIS_PIXELS);
  if (xaxis.tickangle) {
    const rows = xaxis.ticktext.flatMap((label) => label.split("<br>"));
    const longest = extentOf(rows.map(({ length }) => length))[1];
    element.style.height = `${element.clientHeight + LETTER_PIXELS * longest}px`;
  }
  // The first providers, which are ours, end up on top.
  await plot(element, [...limitTraces, ...traces.toReversed(), ...failures, ...rings], {
    xaxis,
    yaxis: valueAxis(
      metric,
      range,
      isLog,
      values.some((value) => value < 0),
      [below, 1],
    ),
    shapes: [stripOf("failed", 0, below)].filter(Boolean),
    onPoint: ({ customdata }) => {
      reveal("reading");
      view.go({ line: customdata });
    },
    onZoom: (x, y) =>
      view.go({ ...(x && { xrange: rangeText(x) }), ...(y && { yrange: rangeText(y) }) }),
  });
}
