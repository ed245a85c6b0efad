// What the charts share: their place on the page, Plotly's layout, and the zoom.
"use strict";

// Failures lie in lanes along the bottom, and new machine code in lanes along the top.
const LANE_HEIGHT = 0.04;
const MOST_LANES = 4;

const directionNote = (metric) => `${metric.higherIsBetter ? "Higher" : "Lower"} is better.`;

/** It keeps its size while Plotly loads, so that nothing moves. */
const chartPlace = (attributes) =>
  html("div", { id: "chart", class: "chart", ...attributes }, remark("Loading the chart…"));

function zoomReset(view, names) {
  const link = { id: "unzoom", "data-reveal": "chart", href: view.changed(without(...names)) };
  return names.some((name) => view.get(name)) && html("a", link, "Reset the zoom");
}

const rangeText = (range) => range.map((end) => Number(end.toPrecision(7))).join("~");

function lineTrace({ name, look }, points) {
  return {
    type: "scatter",
    mode: "lines+markers",
    name: plainLabel(name),
    hoverinfo: "text",
    line: { color: look.colour, dash: look.dash, width: 2, simplify: false },
    marker: markerOf(look),
    ...points,
  };
}

function ringTrace(line, x, y, yaxis = "y") {
  return {
    meta: { role: "selection", line },
    x: [x],
    y: [y],
    yaxis,
    cliponaxis: false,
    mode: "markers",
    marker: { symbol: "circle-open", size: 22, color: themeColour("text"), line: { width: 1.5 } },
    hoverinfo: "skip",
  };
}

const laneHeight = (lane) => LANE_HEIGHT * (0.75 + (lane % MOST_LANES));
const stripHeight = ({ length }) => length && LANE_HEIGHT * (0.5 + Math.min(length, MOST_LANES));

/** Shaded and named, so that nobody reads its marks against the axis. */
function stripOf(text, y0, y1) {
  return (
    y0 < y1 && {
      ...{ type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0, y1, layer: "below" },
      fillcolor: `${themeColour("muted")}20`,
      line: { width: 0 },
      label: { text, textposition: "middle left", font: { size: 11, color: themeColour("muted") } },
    }
  );
}

/**
 * `onPoint` gets the Plotly point that was clicked or tapped. `onZoom` gets the new range of each
 * axis that moved, and must put it into the address. The axis y2 runs from 0 to 1.
 */
async function plot(element, traces, { xaxis, yaxis, onPoint, onZoom, ...layout }) {
  // On a touch screen, dragging has to scroll the page.
  const canDrag = !matchMedia("(pointer: coarse)").matches;
  const axis = {
    gridcolor: themeColour("rule"),
    linecolor: themeColour("muted"),
    zeroline: false,
    automargin: true,
    fixedrange: !canDrag,
    showspikes: false,
  };
  await Plotly.newPlot(
    element,
    traces,
    {
      margin: { l: 10, r: 22, t: 22, b: 10 },
      paper_bgcolor: themeColour("card"),
      plot_bgcolor: themeColour("card"),
      font: { color: themeColour("text"), family: "system-ui, sans-serif", size: 12 },
      showlegend: false,
      hovermode: "closest",
      hoverdistance: 40,
      hoverlabel: {
        bgcolor: themeColour("card"),
        font: { color: themeColour("text") },
        align: "left",
      },
      dragmode: canDrag && "zoom",
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      ...layout,
    },
    {
      displayModeBar: false,
      doubleClick: false,
      showTips: false,
      showAxisRangeEntryBoxes: false,
    },
  );
  element.on("plotly_click", ({ points: [point] }) => onPoint(point));
  element.on("plotly_relayout", (changed) => {
    const rangeOf = (name) => {
      if (!Object.keys(changed).some((key) => key.startsWith(`${name}.range`))) return null;
      const { range, type } = element.layout[name];
      return range.map((end) => (type === "log" ? 10 ** end : end)).sort((a, b) => a - b);
    };
    const [x, y] = ["xaxis", "yaxis"].map(rangeOf);
    if (x || y) onZoom(x, y);
  });
}
