// The ranges and labels of a chart's axes. Values are drawn as they are stored.
"use strict";

const LETTER_PIXELS = 7.5;
const MOST_TICKS = 8;

/** Plotly reads a subset of HTML in every label. */
function plainLabel(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

const drawable = (values, isLog) => values.filter((v) => isNumber(v) && (v > 0 || !isLog));
const extentOf = (values) => [
  values.reduce((a, b) => Math.min(a, b), Infinity),
  values.reduce((a, b) => Math.max(a, b), -Infinity),
];

/** Around the values, with `below` and `above` as shares of their spread. */
function paddedRange(values, isLog, below = 0.06, above = 0.06) {
  const usable = drawable(values, isLog);
  const [least, most] = extentOf((usable.length ? usable : [1]).map(isLog ? Math.log : Number));
  // A flat line is not to look as if it swung wildly.
  const spread = Math.max(most - least, 0.02 * (isLog ? 1 : Math.abs(most))) || 1;
  const slack = (spread - (most - least)) / 2;
  const range = [least - slack - below * spread, most + slack + above * spread];
  return isLog ? range.map(Math.exp) : range;
}

function evenTicks(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / MOST_TICKS));
  const step = power * [1, 2, 5, 10].find((each) => (high - low) / each / power <= MOST_TICKS);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, at) => Number(((first + at) * step).toPrecision(12)));
}

function logTicks(low, high) {
  const [first, last] = [low, high].map((end) => Math.floor(Math.log10(end)));
  const decades = Array.from({ length: last - first + 1 }, (_, at) => first + at);
  const digits = high / low > 1000 ? [1] : [1, 2, 5];
  const ticks = decades
    .filter((_, at) => at % Math.ceil(decades.length / 12) === 0)
    .flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)))
    .filter((tick) => low <= tick && tick <= high);
  return ticks.length > 2 ? ticks : evenTicks(low, high);
}

/**
 * Each label has its own unit, so that nanoseconds and seconds can share an axis. `labelled` is the
 * part of its length that has any.
 */
function valueAxis(metric, range, isLog, hasNegatives, labelled = [0, 1]) {
  const [low, high] = range;
  const ends = labelled.map((share) =>
    isLog ? low * (high / low) ** share : low + (high - low) * share,
  );
  const ticks = (isLog ? logTicks : evenTicks)(...ends).filter((at) => hasNegatives || at >= 0);
  const label = (tick) => (tick === 0 ? "0" : formatValue(tick, metric.unit, 9, 1));
  return {
    // A phone needs the width, and the folded filters name the metric.
    title: { text: isPhone() ? "" : plainLabel(metricName(metric)), standoff: 8 },
    type: isLog ? "log" : "linear",
    range: isLog ? range.map(Math.log10) : range,
    ticklabelstandoff: 4,
    tickvals: ticks,
    ticktext: ticks.map((tick) => plainLabel(label(tick))),
  };
}

/** Every label is drawn: wrapped at its spaces where that is enough, and turned where it is not. */
function categoryTicks(labels, width) {
  const letters = Math.floor(width / labels.length / LETTER_PIXELS) - 1;
  const fits = labels.every((label) => label.split(" ").every((word) => word.length <= letters));
  const isRoomy = width / labels.length > 40;
  const wrap = (label, most) =>
    label.split(" ").reduce((rows, word) => {
      const joined = `${rows.at(-1)} ${word}`;
      return rows.length && joined.length <= most ? rows.with(-1, joined) : [...rows, word];
    }, []);
  const rowsOf = (label) => wrap(label, fits ? letters : isRoomy ? 18 : Infinity);
  return {
    tickvals: [...labels.keys()],
    ticktext: labels.map((label) => rowsOf(label).map(plainLabel).join("<br>")),
    tickangle: fits ? 0 : -90,
    ticklabeloverflow: "allow",
    showgrid: false,
  };
}

/** The measured sizes whose labels do not touch, and always the largest. */
function numberTicks(labels, range, isLog, width) {
  const place = (number) => (isLog ? Math.log(number) : number);
  const pixel = (label) => (width * place(Number(label))) / (place(range[1]) - place(range[0]));
  const isClear = (label, other) =>
    pixel(label) - pixel(other) > (LETTER_PIXELS * (label.length + other.length)) / 2 + 6;
  const within = labels.filter((label) => range[0] <= Number(label) && Number(label) <= range[1]);
  const last = within.at(-1);
  const kept = within
    .filter((label) => label === last || isClear(last, label))
    .reduce((all, each) => (!all.length || isClear(each, all.at(-1)) ? [...all, each] : all), []);
  return {
    tickvals: kept.map(Number),
    ticktext: kept.map(plainLabel),
    tickangle: 0,
    ticklabeloverflow: "allow",
  };
}

function unloggable(values, isLog) {
  const hidden = values.filter((value) => isNumber(value) && value <= 0).length;
  return (
    isLog &&
    hidden > 0 &&
    notice(`A log axis cannot show ${count(hidden, "value")} of zero or less.`)
  );
}
