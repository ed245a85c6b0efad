// Draws lines over commits: noise bands, changes, failures, and marks of what else changed.
"use strict";

const MOST_MARKERS = 60;
const PIXELS_PER_MARK = 45;
const PIXELS_PER_TICK = 95;
const EDGE_PIXELS = 22;

/** The runs of `indices` that no failure and no new version of the benchmark interrupts. */
function stretchesOf(benchmark, line, indices, isDrawn) {
  const starts = new Set(benchmark.versions.map(({ at }) => at));
  const stretches = [[]];
  for (const index of indices) {
    if (starts.has(index) || line.values[index] === null) stretches.push([]);
    if (isDrawn(index)) stretches.at(-1).push(index);
  }
  return stretches.filter(({ length }) => length);
}

/** Plotly lifts the pen at a null. */
const withBreaks = (stretches, valueOf) =>
  stretches.flatMap((stretch, at) => [...(at ? [null] : []), ...stretch.map(valueOf)]);

function hoverText({ metric, commits }, line, index, ...more) {
  const { hash, subject } = commits[index];
  const value = formatValue(line.values[index], metric.unit);
  return [line.name, value, `${shortHash(hash)} ${subject.slice(0, 60)}`, ...more]
    .map(plainLabel)
    .join("<br>");
}

function bandTrace({ benchmark, visible }, line) {
  const isDrawn = (index) => isNumber(line.values[index]) && isNumber(line.low[index]);
  const stretches = stretchesOf(benchmark, line, visible, isDrawn);
  const outlines = stretches.map((stretch) => [
    ...stretch.map((index) => [index, line.high[index]]),
    ...stretch.toReversed().map((index) => [index, line.low[index]]),
  ]);
  const color = `${line.look.colour}38`;
  return {
    meta: { role: "band", line: line.key },
    x: withBreaks(outlines, ([x]) => x),
    y: withBreaks(outlines, ([, y]) => y),
    mode: "lines",
    line: { width: stretches.every(({ length }) => length === 1) ? 12 : 0, color },
    fill: "toself",
    fillcolor: color,
    hoverinfo: "skip",
  };
}

function valueTrace(state, line) {
  const isDrawn = (index) => isNumber(line.values[index]);
  const stretches = stretchesOf(state.benchmark, line, state.visible, isDrawn);
  const trace = lineTrace(line, {
    meta: { role: "line", line: line.key },
    x: withBreaks(stretches, (index) => index),
    y: withBreaks(stretches, (index) => line.values[index]),
    hovertext: withBreaks(stretches, (index) => hoverText(state, line, index)),
  });
  if (trace.x.length > MOST_MARKERS) {
    trace.marker.maxdisplayed = 15;
    trace.line.width = 1.25;
  }
  return trace;
}

function changeTrace(state, line, isVisible) {
  const changes = line.changes.filter(
    ({ at, kind }) => isVisible(at) && kind !== "failure" && isNumber(line.values[at]),
  );
  // A rate shows the changes of the time that it restates.
  const rises = (change) => change.worse !== state.metric.higherIsBetter;
  const shapeOf = (change) =>
    isMove(change) ? `triangle-${rises(change) ? "up" : "down"}` : "hexagram";
  return {
    meta: { role: "change", line: line.key },
    x: changes.map(({ at }) => at),
    y: changes.map(({ at }) => line.values[at]),
    mode: "markers",
    marker: {
      size: 16,
      symbol: changes.map((change) => `${shapeOf(change)}${change.confirmed ? "" : "-open"}`),
      color: changes.map((change) => themeColour(toneOf(change))),
      line: { width: 2, color: themeColour("card") },
    },
    hoverinfo: "text",
    hovertext: changes.map((change) => hoverText(state, line, change.at, changeWords(change))),
  };
}

/** For each line that has any `{at, symbol, note}`, a trace in a lane of its own. */
function laneTraces(state, role, eventsOf, heightOf) {
  return state.lines
    .map((line) => ({ line, events: eventsOf(line) }))
    .filter(({ events }) => events.length)
    .map(({ line, events }, lane) => ({
      meta: { role, line: line.key },
      x: events.map(({ at }) => at),
      y: events.map(() => heightOf(laneHeight(lane))),
      yaxis: "y2",
      mode: "markers",
      marker: { symbol: events.map(({ symbol }) => symbol), size: 10, color: line.look.colour },
      hoverinfo: "text",
      hovertext: events.map(({ at, note }) => hoverText(state, line, at, ...note)),
    }));
}

function selectionTraces({ point: { line, index } }, failures, isVisible) {
  if (!line || !isVisible(index) || Number.isNaN(line.values[index])) return [];
  if (line.values[index] !== null) return [ringTrace(line.key, index, line.values[index])];
  const lane = failures.find(({ meta }) => meta.line === line.key);
  return [ringTrace(line.key, index, lane.y[0], "y2")];
}

/** Dotted lines, and their numbers. Those that lie too close share a label. */
function systemMarkParts({ marks, visible }, width) {
  const reach = (PIXELS_PER_MARK * visible.length) / width;
  let start = -Infinity;
  const crowds = groupBy(marks, ({ at }) => (start = at - start < reach ? start : at));
  const trace = {
    meta: { role: "system", line: "" },
    x: marks.flatMap(({ at }) => [at - 0.5, at - 0.5, null]),
    y: marks.flatMap(() => [0, 1, null]),
    yaxis: "y2",
    mode: "lines",
    line: { color: themeColour("muted"), width: 1, dash: "dot" },
    opacity: marks.length > MOST_MARKERS ? 0.2 : 1,
    hoverinfo: "skip",
  };
  const annotations = crowds.map((crowd) => ({
    x: crowd[0].at - 0.5,
    yref: "paper",
    y: 1,
    yanchor: "bottom",
    showarrow: false,
    text: `(${marks.indexOf(crowd[0]) + 1}${crowd.length > 1 ? "…" : ""})`,
    hovertext: crowd[0].differences.map((text) => plainLabel(withArrows(text))).join("<br>"),
  }));
  return [trace, annotations];
}

function commitAxis({ commits, visible }, width) {
  const step = Math.ceil(visible.length / Math.max(2, Math.floor(width / PIXELS_PER_TICK) - 1));
  const ticks = visible.filter((index) => (visible.at(-1) - index) % step === 0);
  const margin = Math.max(0.5, (EDGE_PIXELS * visible.length) / width);
  return {
    range: [visible[0] - margin, visible.at(-1) + margin],
    tickvals: ticks,
    ticktext: ticks.map(
      (at) => `${plainLabel(shortHash(commits[at].hash))}<br>${formatDay(commits[at].date)}`,
    ),
    tickangle: 0,
    tickfont: { size: 11 },
    showgrid: false,
    ticks: "outside",
    ticklabeloverflow: "allow",
  };
}

async function drawHistory(element, state) {
  const { view, metric, commits, lines, visible, isLog } = state;
  const isVisible = (index) => visible[0] <= index && index <= visible.at(-1);
  const failuresOf = ({ values }) =>
    visible.filter((at) => values[at] === null).map((at) => ({ at, symbol: "x", note: [] }));
  const editsOf = ({ marks }) =>
    marks.code
      .filter(({ at }) => isVisible(at))
      .map(({ at, kind }) => ({
        at,
        symbol: kind === "code" ? "diamond" : "diamond-open",
        note: [MARK_NAMES[kind]],
      }));
  const failures = laneTraces(state, "failure", failuresOf, (height) => height);
  const edits = laneTraces(state, "code", editsOf, (depth) => 1 - depth);
  const [dotted, annotations] = systemMarkParts(state, element.clientWidth);
  const traces = [
    dotted,
    ...lines.map((line) => bandTrace(state, line)),
    ...lines.map((line) => valueTrace(state, line)).reverse(),
    ...lines.map((line) => changeTrace(state, line, isVisible)),
    ...failures,
    ...edits,
    ...selectionTraces(state, failures, isVisible),
  ];

  const values = lines.flatMap((line) => visible.map((index) => line.values[index]));
  const [below, above] = [failures, edits].map(stripHeight);
  const room = (strip) => (0.06 + strip) / (0.88 - below - above);
  const range = state.yrange ?? paddedRange(values, isLog, room(below), room(above));
  const strips = [stripOf("failed", 0, below), stripOf("new code", 1 - above, 1)].filter(Boolean);
  await plot(
    element,
    traces.filter(({ x }) => x.length),
    {
      xaxis: commitAxis(state, element.clientWidth),
      yaxis: valueAxis(
        metric,
        range,
        isLog,
        values.some((value) => value < 0),
        [below, 1 - above],
      ),
      shapes: strips,
      annotations,
      onPoint: ({ x, data }) => {
        reveal("reading", "chart");
        view.go(pointValues(commits, { key: data.meta.line }, x));
      },
      onZoom: (x, y) => {
        const within = (index) => commits[Math.max(0, Math.min(commits.length - 1, index))].hash;
        // A drag between two commits keeps those two.
        const ends = x && [Math.ceil(x[0]), Math.floor(x[1])].sort((a, b) => a - b);
        const before = location.hash;
        view.go({
          ...(ends && { from: within(ends[0]), to: within(ends[1]) }),
          ...(y && { yrange: rangeText(y) }),
        });
        if (location.hash === before) redraw();
      },
    },
  );
}
