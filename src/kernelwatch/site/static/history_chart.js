// Draws lines over commits: noise bands, changes, failures, and marks where the machine changed.
"use strict";

const MOST_MARKERS = 60;
const PIXELS_PER_MARK = 45;
const PIXELS_PER_TICK = 95;

const changeWords = ({ kind, confirmed }) =>
  kind === "machine" ? "moved with the machine" : confirmed ? kind : `suspected ${kind}`;

/** The stretches of `indices` that one version of the benchmark measured. */
const stretchesOf = (benchmark, indices) =>
  groupBy(indices, (index) => benchmark.versions.findLastIndex((each) => each.at <= index));

/** Plotly lifts the pen at a null. */
const withBreaks = (stretches, valueOf) =>
  stretches.flatMap((stretch, at) => [...(at ? [null] : []), ...stretch.map(valueOf)]);

/** Marks within `reach` commits of each other share one label. */
function crowds(marks, reach) {
  let start = -Infinity;
  return groupBy(marks, ({ at }) => (start = at - start < reach ? start : at));
}

async function drawHistory(
  element,
  { view, benchmark, metric, commits, lines, marks, visible, point, isLog },
) {
  const [yaxis, size] = valueAxis(
    metric,
    lines.flatMap(({ values }) => visible.map((index) => values[index])),
    isLog,
  );
  const hover = (line, index, ...more) =>
    [
      line.name,
      formatValue(line.values[index], metric.unit),
      `${shortHash(commits[index].hash)} ${commits[index].subject.slice(0, 60)}`,
      ...more,
    ]
      .map(plainLabel)
      .join("<br>");
  const [first, last] = [visible[0], visible.at(-1)];

  const bands = lines.flatMap((line) => {
    const banded = visible.filter(
      (index) => isNumber(line.values[index]) && isNumber(line.low[index]),
    );
    return stretchesOf(benchmark, banded).map((stretch) => ({
      meta: { role: "band", line: line.key },
      x: [...stretch, ...stretch.toReversed()],
      y: [
        ...stretch.map((index) => line.high[index] / size),
        ...stretch.toReversed().map((index) => line.low[index] / size),
      ],
      mode: "lines",
      line: { width: stretch.length > 1 ? 0 : 12, color: `${line.look.colour}38` },
      fill: "toself",
      fillcolor: `${line.look.colour}38`,
      hoverinfo: "skip",
    }));
  });
  const traces = lines.map((line) => {
    const stretches = stretchesOf(
      benchmark,
      visible.filter((index) => isNumber(line.values[index])),
    );
    const trace = lineTrace(line, {
      meta: { role: "line", line: line.key },
      x: withBreaks(stretches, (index) => index),
      y: withBreaks(stretches, (index) => line.values[index] / size),
      hovertext: withBreaks(stretches, (index) => hover(line, index)),
    });
    if (trace.x.length > MOST_MARKERS) {
      trace.marker.maxdisplayed = 15;
      trace.line.width = 1.25;
    }
    return trace;
  });
  const markers = (role, line, indices, marker, rest) => ({
    meta: { role, line: line.key },
    x: indices,
    y: indices.map((index) => line.values[index] / size),
    mode: "markers",
    marker,
    hoverinfo: "text",
    ...rest,
  });
  const changes = lines.map((line) => {
    const shownChanges = line.changes.filter(
      ({ at }) => first <= at && at <= last && isNumber(line.values[at]),
    );
    const rises = (change) => change.new > change.old !== metric.isRate;
    const marker = {
      size: 16,
      symbol: shownChanges.map(
        (change) => `triangle-${rises(change) ? "up" : "down"}${change.confirmed ? "" : "-open"}`,
      ),
      color: shownChanges.map(({ kind }) =>
        themeColour({ worse: "bad", better: "good", machine: "muted" }[kind]),
      ),
      line: { width: 2, color: themeColour("card") },
    };
    const hovertext = shownChanges.map((change) => hover(line, change.at, changeWords(change)));
    return markers(
      "change",
      line,
      shownChanges.map(({ at }) => at),
      marker,
      { hovertext },
    );
  });
  const failures = lines.map((line) => {
    const failed = visible.filter((index) => line.values[index] === null);
    const rest = {
      y: failed.map(() => 0.03),
      yaxis: "y2",
      hovertext: failed.map((index) => hover(line, index)),
    };
    return markers(
      "failure",
      line,
      failed,
      { symbol: "x", size: 11, color: line.look.colour },
      rest,
    );
  });
  const ringed =
    visible.includes(point.index) && isNumber(point.line.values[point.index]) ? [point.index] : [];
  const ring = {
    symbol: "circle-open",
    size: 22,
    color: themeColour("text"),
    line: { width: 1.5 },
  };
  const selection = markers("selection", point.line, ringed, ring, { hoverinfo: "skip" });

  const step = Math.ceil(
    visible.length / Math.max(2, Math.floor(element.clientWidth / PIXELS_PER_TICK) - 1),
  );
  const ticks = visible.filter((index) => (last - index) % step === 0);
  const margin = Math.max(0.5, visible.length / 60);
  const between = (mark) => mark.at - 0.5;
  await plot(
    element,
    [...bands, ...traces, ...changes, ...failures, selection].filter((trace) => trace.x.length),
    {
      xaxis: {
        range: [first - margin, last + margin],
        tickvals: ticks,
        ticktext: ticks.map(
          (index) =>
            `${plainLabel(shortHash(commits[index].hash))}<br>${formatDay(commits[index].date)}`,
        ),
        tickangle: 0,
        tickfont: { size: 11 },
        showgrid: false,
        ticks: "outside",
      },
      yaxis,
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      // On a touch screen, dragging has to scroll the page.
      dragmode: matchMedia("(pointer: fine)").matches && "zoom",
      shapes: marks.map((mark) => ({
        type: "line",
        x0: between(mark),
        x1: between(mark),
        yref: "paper",
        y0: 0,
        y1: 1,
        layer: "below",
        line: { color: themeColour("muted"), width: 1, dash: "dot" },
      })),
      annotations: crowds(marks, (PIXELS_PER_MARK * visible.length) / element.clientWidth).map(
        (crowd) => ({
          x: between(crowd[0]),
          yref: "paper",
          y: 1,
          yanchor: "bottom",
          showarrow: false,
          text: `(${[...new Set([crowd[0], crowd.at(-1)])].map((mark) => marks.indexOf(mark) + 1).join("–")})`,
          hovertext: crowd[0].differences.map((text) => plainLabel(withArrows(text))).join("<br>"),
        }),
      ),
    },
  );

  element.on("plotly_click", ({ points: [{ x, data }] }) =>
    view.go({ commit: commits[x].hash, line: data.meta.line || null }),
  );
  element.on("plotly_relayout", ({ "xaxis.range[0]": from, "xaxis.range[1]": to }) => {
    const inside = visible.filter((index) => from <= index && index <= to);
    if (inside.length) view.go({ from: commits[inside[0]].hash, to: commits[inside.at(-1)].hash });
  });
}
