// What the charts share: the looks of lines, their legend, and Plotly's layout.
"use strict";

// Plotly's name for each, and its outline for the legend. Triangles are kept for changes.
const MARKERS = [
  ["circle", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"],
  ["square", "M-4-4h8v8h-8z"],
  ["diamond", "M0-5l5 5l-5 5l-5-5z"],
  ["cross", "M-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4z"],
  ["star", "M0-6l1.4 4.1h4.3l-3.5 2.6l1.3 4.2l-3.5-2.6l-3.5 2.6l1.3-4.2l-3.5-2.6h4.3z"],
  ["bowtie", "M-4-4l8 8v-8l-8 8z"],
  ["hourglass", "M-4-4h8l-8 8h8z"],
  ["pentagon", "M0-5l4.8 3.5l-1.9 5.5h-5.8l-1.9-5.5z"],
];
const DASHES = ["solid", "7px,4px", "2px,3px", "9px,3px,2px,3px"];
const MOST_LINES = MARKERS.length * DASHES.length;

const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function lookOf(kind, variant) {
  const [symbol, outline] = MARKERS[kind % MARKERS.length];
  return {
    colour: themeColour(`line-${kind % MARKERS.length}`),
    symbol,
    outline,
    dash: DASHES[variant % DASHES.length],
  };
}

function swatch({ colour, outline, dash }) {
  return svg(
    "svg",
    { class: "swatch", viewBox: "-18 -7 36 14", "aria-hidden": "true" },
    svg("path", {
      d: "M-18 0h36",
      stroke: colour,
      "stroke-width": 2,
      "stroke-dasharray": dash === "solid" ? null : dash,
    }),
    outline && svg("path", { d: outline, fill: colour }),
  );
}

const legend = (lines) =>
  bullets(
    lines.map(({ look, name }) => [swatch(look), name]),
    { class: "legend" },
  );

function tooManyLines(total) {
  return (
    total > MOST_LINES &&
    notice(
      `Showing the first ${MOST_LINES} of ${total} lines. Narrow the filters to see the others.`,
    )
  );
}

/** Plotly reads a subset of HTML in every label. */
function plainLabel(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function lineTrace({ name, look }, points) {
  return {
    type: "scatter",
    mode: "lines+markers",
    name: plainLabel(name),
    hoverinfo: "text",
    line: { color: look.colour, dash: look.dash, width: 2, simplify: false },
    marker: { color: look.colour, symbol: look.symbol, size: 8 },
    ...points,
  };
}

/** The vertical axis for `values`, and the size of the unit that they are to be drawn in. */
function valueAxis(metric, values, isLog) {
  const [size, unit] = scaleFor(median(values.filter(isNumber)), metric.unit);
  const title = metricName(metric) + (unit ? ` (${unit})` : "");
  const positive = values.filter((value) => value > 0).sort((a, b) => a - b);
  const decades = Math.log10(positive.at(-1) / positive[0]);
  // Plotly would label every digit of up to three decades, on top of each other.
  const dtick = isLog && decades > 1 && decades < 4 ? "D2" : undefined;
  return [
    { title: { text: plainLabel(title), standoff: 8 }, type: isLog ? "log" : "linear", dtick },
    size,
  ];
}

function unloggable(values, isLog) {
  const hidden = values.filter((value) => isNumber(value) && value <= 0).length;
  return (
    isLog &&
    hidden > 0 &&
    notice(`A log axis cannot show ${count(hidden, "value")} of zero or less.`)
  );
}

const directionNote = (metric) => `${metric.higherIsBetter ? "Higher" : "Lower"} is better.`;

async function plot(element, traces, { xaxis, yaxis, ...layout }) {
  const axis = {
    gridcolor: themeColour("rule"),
    linecolor: themeColour("muted"),
    zeroline: false,
    automargin: true,
    exponentformat: "e",
    minexponent: 6,
  };
  await Plotly.newPlot(
    element,
    traces,
    {
      margin: { l: 10, r: 14, t: 22, b: 10 },
      paper_bgcolor: themeColour("card"),
      plot_bgcolor: themeColour("card"),
      font: { color: themeColour("text"), family: "system-ui, sans-serif", size: 13 },
      showlegend: false,
      hovermode: "closest",
      hoverlabel: {
        bgcolor: themeColour("card"),
        font: { color: themeColour("text") },
        align: "left",
      },
      dragmode: false,
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, minorloglabels: "complete", fixedrange: true, ...yaxis },
      ...layout,
    },
    { displayModeBar: false, responsive: true, doubleClick: false, showTips: false },
  );
}
