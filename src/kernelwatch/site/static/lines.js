// The names and looks of a chart's lines, and their legend.
"use strict";

// Plotly's name for each, and its outline for the legend. Triangles are kept for changes.
const MARKERS = [
  ["circle", "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"],
  ["square", "M-4-4h8v8h-8z"],
  ["diamond", "M0-5l5 5l-5 5l-5-5z"],
  ["cross", "M-1.6-5h3.2v3.4h3.4v3.2h-3.4v3.4h-3.2v-3.4h-3.4v-3.2h3.4z"],
  ["star", "M0-6l1.4 4.1h4.3l-3.5 2.6l1.3 4.2l-3.5-2.6l-3.5 2.6l1.3-4.2l-3.5-2.6h4.3z"],
  ["diamond-wide", "M0-3.5l7 3.5l-7 3.5l-7-3.5z"],
  ["star-square", "M-5-5q5 3 10 0q-3 5 0 10q-5-3-10 0q3-5 0-10z"],
  ["pentagon", "M0-5l4.8 3.5l-1.9 5.5h-5.8l-1.9-5.5z"],
];
const DASHES = ["solid", "7px,4px", "2px,3px", "9px,3px,2px,3px"];
// One for each dash, since a lone point or a category has no line to show that.
const FILLS = ["", "-open", "-open-dot", "-dot"];
const MOST_LINES = MARKERS.length * DASHES.length;

const themeColour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function lookOf(kind, variant) {
  const [symbol, outline] = MARKERS[kind % MARKERS.length];
  return {
    colour: themeColour(`line-${kind % MARKERS.length}`),
    symbol: symbol + FILLS[variant % FILLS.length],
    outline,
    dash: DASHES[variant % DASHES.length],
  };
}

const isHollow = (symbol) => symbol.includes("-open");

/** Plotly draws a marker's dot in the colour of its edge. */
function markerOf({ colour, symbol = "circle" }, size = 8) {
  const hasDot = symbol.endsWith("-dot");
  const line = { width: hasDot || isHollow(symbol) ? 1.5 : 0, color: themeColour("text") };
  return { color: colour, symbol, size: hasDot ? size + 2 : size, line };
}

function swatch({ colour, symbol = "", outline, dash, isUnjoined }) {
  const hasDot = symbol.endsWith("-dot");
  const edge = isHollow(symbol) ? colour : hasDot && themeColour("text");
  return svg(
    "svg",
    { class: "swatch", viewBox: "-18 -7 36 14", "aria-hidden": "true" },
    !isUnjoined &&
      svg("path", {
        d: "M-18 0h36",
        stroke: colour,
        "stroke-width": 2,
        "stroke-dasharray": dash === "solid" ? null : dash,
      }),
    outline &&
      svg("path", {
        d: outline,
        fill: isHollow(symbol) ? themeColour("card") : colour,
        stroke: edge,
      }),
    hasDot && svg("circle", { r: 1.3, fill: edge }),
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
      `Showing the first ${MOST_LINES} of ${total} lines. Narrow the filters to see the others. The CSV has all of them.`,
    )
  );
}

/**
 * Gives each track a name and a look. Colour and shape go by provider, and dash and fill by the
 * other parameters, so that no two lines have the same marker.
 */
function linesOf(benchmark, tracks, ignoredAxis = null) {
  const { providerAxis } = benchmark;
  const varying = [...benchmark.axes.keys()].filter(
    (axis) =>
      axis !== ignoredAxis &&
      (axis === providerAxis || tracks.some((track) => track.at[axis] !== tracks[0].at[axis])),
  );
  const placeOf = (track) => varying.map((axis) => track.at[axis]);
  const groups = groupBy(sortedBy(tracks, placeOf), (track) => placeOf(track).join());
  const others = varying.filter((axis) => axis !== providerAxis);
  const nameOf = (track, axes) => caseName(axes.map((axis) => paramsOf(benchmark, track)[axis]));
  const variants = distinct(groups.map(([track]) => nameOf(track, others)));
  const providers = distinct(tracks.map((track) => track.at[providerAxis]));
  const byProvider =
    varying.includes(providerAxis) &&
    variants.length <= DASHES.length &&
    distinct(providers.map((at) => at % MARKERS.length)).length === providers.length;
  return groups.map((members, position) => {
    const [track] = members;
    const name = nameOf(track, varying) || benchmark.method.split(".").at(-1);
    return {
      tracks: members,
      name: name + (track.isPeer ? " (peer)" : ""),
      provider: providerOf(benchmark, track),
      variant: nameOf(track, others),
      look: byProvider
        ? lookOf(track.at[providerAxis], variants.indexOf(nameOf(track, others)))
        : lookOf(position, Math.floor(position / MARKERS.length)),
    };
  });
}
