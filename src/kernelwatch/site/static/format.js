// Numbers, dates and commits as text. As in asv, null is a failed case and NaN an unmeasured one.
"use strict";

/** Units a thousand apart, as [size, name] pairs. */
const ladder = (smallest, ...names) =>
  names.map((name, step) => [Number((smallest * 1000 ** step).toPrecision(1)), name]);
const timeIn = (seconds) => ladder(1e-9 / seconds, "ns", "μs", "ms", "s");
const SCALES = new Map(
  Object.entries({
    seconds: timeIn(1),
    s: timeIn(1),
    ms: timeIn(1e-3),
    us: timeIn(1e-6),
    μs: timeIn(1e-6),
    ns: timeIn(1e-9),
    bytes: ladder(1, "B", "kB", "MB", "GB", "TB"),
    FLOP: ladder(1, "FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"),
    relative: [[0.01, "%"]],
    unit: [[1, ""]],
  }),
);
const METRIC_NAMES = new Map([
  ["bandwidth", "Bandwidth"],
  ["tflops", "Arithmetic rate"],
  ["limit_share", "Share of the hardware limit"],
  ["host_time", "Host time per call"],
  ["peak_memory", "Peak memory above the inputs"],
  ["step_times", "Mean step time"],
  ...[50, 90, 95, 99, 99.9].map((percent) => [`step_times_${percent}`, `Step time, p${percent}`]),
  ["token_rate", "Tokens per second"],
  ["rank_memory", "Peak memory per rank, with inputs"],
  ["script", "Script's metric"],
  ["speedup", "Speed-up"],
]);
const SECONDS_PER_DAY = 86400;
const numberFormats = new Map();

const isNumber = Number.isFinite;
const shortHash = (hash) => hash.slice(0, 8);
const count = (number, noun, nouns = `${noun}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : nouns}`;
const withArrows = (text) => text.replaceAll(" -> ", "\u00a0→\u00a0");
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function median(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The size and name of the unit in which `value` reads best. */
function scaleFor(value, unit) {
  const scales = SCALES.get(unit) ?? [[1, unit]];
  // 999.96 would be rounded to 1,000.
  return scales.findLast(([size]) => 0.99995 * size <= Math.abs(value)) ?? scales[0];
}

/** To `most` digits. Zeros at the end are dropped, down to `least` digits. */
function formatNumber(number, most = 4, least = Number.isInteger(number) ? 1 : most) {
  const magnitude = Math.abs(number);
  if (number === 0) return "0";
  if (magnitude < 1e-4 || magnitude >= 1e12) {
    const [digits, power] = number.toExponential(most - 1).split("e");
    const raised = [...String(Number(power))].map((each) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[each] ?? "⁻").join("");
    return `${formatNumber(Number(digits), most, least)}×10${raised}`;
  }
  // Making a format takes far longer than using it, and a chart labels thousands of points.
  const key = `${least} ${most}`;
  if (!numberFormats.has(key)) {
    const options = { minimumSignificantDigits: least, maximumSignificantDigits: most };
    numberFormats.set(key, new Intl.NumberFormat("en", options));
  }
  return numberFormats.get(key).format(number).replace("-", "−");
}

const withUnit = (digits, name) => digits + (["", "%", "×"].includes(name) ? "" : "\u00a0") + name;

function formatValue(value, unit, ...digits) {
  if (value === null) return "failed";
  if (!isNumber(value)) return "n/a";
  const [size, name] = scaleFor(value, unit);
  return withUnit(formatNumber(value / size, ...digits), name);
}

function formatChange(before, after) {
  if (before === 0 && after !== 0) return "from 0";
  const change = (after - before) / Math.abs(before) || 0;
  if (Math.abs(change) < 0.0005) return "0.0%";
  if (change >= 2 && before > 0) return `${(after / before).toFixed(1)}×`;
  return `${change > 0 ? "+" : "−"}${Math.abs(100 * change).toFixed(1)}%`;
}

const formatFactor = (ratio) => `${formatNumber(ratio, 3, 3)}×`;

function isoTime(seconds) {
  return new Date(1000 * seconds).toJSON()?.replace(/\.\d+Z$/, "Z") ?? "";
}

const formatDay = (seconds) => isoTime(seconds).slice(0, 10);

function formatAge(seconds) {
  const age = Date.now() / 1000 - seconds;
  if (age < 60) return "just now";
  if (age < 3600) return `${count(Math.floor(age / 60), "minute")} ago`;
  if (age < 2 * SECONDS_PER_DAY) return `${count(Math.floor(age / 3600), "hour")} ago`;
  return `${count(Math.floor(age / SECONDS_PER_DAY), "day")} ago`;
}

function metricName({ key, unit }) {
  const name = METRIC_NAMES.get(key);
  if (name) return name;
  if (SCALES.get(unit)?.[0][1] === "ns") return "Time";
  return { bytes: "Memory", relative: "Relative value" }[unit] ?? "Value";
}

/** From a case's [name, label] pairs. */
function caseName(params) {
  return params
    .map(([name, label]) => (name === "provider" ? label : `${name}=${label}`))
    .join(", ");
}

function commitLink(site, hash) {
  const code = html("code", {}, shortHash(hash));
  return site.commitUrl
    ? html("a", { href: site.commitUrl + encodeURIComponent(hash), rel: "noreferrer" }, code)
    : code;
}

function commitLine(site, commit) {
  return [
    commitLink(site, commit.hash),
    " ",
    commit.subject,
    " ",
    html("time", { class: "muted" }, formatDay(commit.date)),
  ];
}
