// The names and looks of a chart's lines, and their legend.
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

/** Without a `dash` it has no line, as in a chart of categories. */
function swatch({ colour, outline, dash, isHollow }) {
  return svg(
    "svg",
    { class: "swatch", viewBox: "-18 -7 36 14", "aria-hidden": "true" },
    dash &&
      svg("path", {
        d: "M-18 0h36",
        stroke: colour,
        "stroke-width": 2,
        "stroke-dasharray": dash === "solid" ? null : dash,
      }),
    outline &&
      svg("path", { d: outline, fill: isHollow ? "none" : colour, stroke: isHollow && colour }),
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

/**
 * Gives each track a name and a look. Colour and marker go by provider and the dash by the other
 * parameters, so that no two lines differ in colour alone.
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
  const byProvider = varying.includes(providerAxis) && variants.length <= DASHES.length;
  return groups.map((members, position) => {
    const [track] = members;
    const name = nameOf(track, varying) || benchmark.method.split(".").at(-1);
    return {
      tracks: members,
      name: name + (isPeer(benchmark, track) ? " (peer)" : ""),
      provider: providerOf(benchmark, track),
      variant: nameOf(track, others),
      look: byProvider
        ? lookOf(track.at[providerAxis], variants.indexOf(nameOf(track, others)))
        : lookOf(position, Math.floor(position / MARKERS.length)),
    };
  });
}
