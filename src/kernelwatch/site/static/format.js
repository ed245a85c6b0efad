// Numbers, dates and commits as text. As in asv, null is a failed case and NaN an unmeasured one.
"use strict";

const SCALES = new Map([
  [
    "seconds",
    [
      [1e-9, "ns"],
      [1e-6, "μs"],
      [1e-3, "ms"],
      [1, "s"],
    ],
  ],
  [
    "bytes",
    [
      [1, "B"],
      [1e3, "kB"],
      [1e6, "MB"],
      [1e9, "GB"],
    ],
  ],
]);
const METRIC_NAMES = new Map([
  ["bandwidth", "Bandwidth"],
  ["tflops", "Arithmetic rate"],
  ["limit_share", "Share of the hardware limit"],
  ["host_time", "Host time per call"],
  ["peak_memory", "Peak memory"],
  ["step_times", "Mean step time"],
  ...[50, 90, 95, 99, 99.9].map((percent) => [`step_times_${percent}`, `Step time, p${percent}`]),
  ["token_rate", "Tokens per second"],
  ["rank_memory", "Peak memory per rank"],
  ["speedup", "Speed-up"],
]);
const SECONDS_PER_DAY = 86400;

const isNumber = Number.isFinite;
const shortHash = (hash) => hash.slice(0, 8);
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const withArrows = (text) => text.replaceAll(" -> ", "\u00a0→\u00a0");

function median(numbers) {
  const sorted = [...numbers].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The size and name of the unit in which `value` reads best. */
function scaleFor(value, unit) {
  const scales = SCALES.get(unit);
  if (!scales) return [1, unit === "unit" ? "" : unit];
  return scales.findLast(([size]) => size <= Math.abs(value)) ?? scales[0];
}

function fourDigits(number) {
  const magnitude = Math.abs(number);
  if (number !== 0 && (magnitude < 1e-3 || magnitude >= 1e9)) return number.toExponential(3);
  const digits = number.toPrecision(4);
  return magnitude >= 1000 || Number.isInteger(number) ? String(Number(digits)) : digits;
}

function formatValue(value, unit) {
  if (value === null) return "failed";
  if (!isNumber(value)) return "n/a";
  const [size, name] = scaleFor(value, unit);
  return `${fourDigits(value / size)}${["", "%", "×"].includes(name) ? "" : "\u00a0"}${name}`;
}

function formatChange(before, after) {
  if (before === 0 && after !== 0) return "from 0";
  const change = (after - before) / Math.abs(before) || 0;
  if (Math.abs(change) < 0.0005) return "0.0%";
  if (change >= 2 && before > 0) return `${(after / before).toFixed(1)}×`;
  return `${change > 0 ? "+" : "−"}${Math.abs(100 * change).toFixed(1)}%`;
}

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
  return (
    METRIC_NAMES.get(key) ?? (unit === "seconds" ? "Time" : unit === "bytes" ? "Memory" : "Value")
  );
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
