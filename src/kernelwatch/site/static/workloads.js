// What a change costs each recorded workload, as gate/report.py tells it.
"use strict";

const MOST_SHARES = 8;
const LEAST_SHARE = 0.1; // of a sum's change, for a case to be named

/** `sides` are the indices of two commits. */
async function workloadSections(view, sides) {
  const { benchmarks, commits } = await loadCatalogue(view.machine);
  const sums = benchmarks.filter(({ isSum }) => isSum);
  const results = await Promise.all(sides.map((index) => loadResult(view.machine, index)));
  const sections = sums.map(async (benchmark) => {
    const [track] = benchmark.tracks;
    const points = results.map((result) => pointAt(result, track, benchmark.metrics[0]));
    if (!points.some(({ value, record }) => record || isNumber(value))) return null;
    const href = trackAddress(view, benchmark, track, commits[sides[1]]);
    const versions = sides.map((index) => versionAt(benchmark, index));
    const whyNot = whyNoSum(points, versions);
    const [text, shares] = whyNot ? [`not known, since ${whyNot}`] : await costOf(view, points);
    return section(
      `workload-${benchmark.number}`,
      null,
      html(
        "p",
        { class: "workload" },
        [`${benchmark.title}: `, html("strong", {}, text), " "],
        html("a", { href }, breakable(benchmark.name)),
      ),
      shares,
    );
  });
  return Promise.all(sections);
}

function whyNoSum(points, [old, now]) {
  const lacking = points.find(({ value, record }) => !(record && isNumber(value)));
  if (lacking) return lacking.record?.reason ?? "one of the commits has no such result";
  return old !== now && "its cases or their numbers of calls differ";
}

/** Returns the change in words, and the cases that account for it, unless it may be none. */
async function costOf(view, points) {
  const values = points.map(({ value }) => value);
  const processes = points.map((each) => each.processes);
  const [ratio, low, high] = costInterval(...processes, false, CASE_ALPHA);
  const interval = Number.isFinite(high)
    ? `99% interval ${formatChange(1, low)} to ${formatChange(1, high)}`
    : "one process each";
  const levels = values.map((each) => formatValue(each, "seconds")).join(" → ");
  const text = `${formatChange(1, ratio)} (${interval}), ${levels}`;
  if (low <= 1 && 1 <= high && !reaches(ratio, points[1].threshold)) return [text];

  // The cases stand in for a sum's launches.
  const [old, now] = await Promise.all(points.map(({ record }) => withParts(view.machine, record)));
  const cases = now.launches.map(({ name, count: calls = 1, seconds }, at) => {
    const times = [old.launches[at].seconds, seconds];
    return { name, calls, times, share: (times[1] - times[0]) / values[0] };
  });
  const rows = sortedBy(cases, ({ share }) => [-Math.abs(share)])
    .filter(({ share }) => Math.abs(share) >= LEAST_SHARE * Math.abs(ratio - 1))
    .slice(0, MOST_SHARES)
    .map(({ name, calls, times, share }) => ({
      cells: [
        breakable(name),
        calls.toLocaleString("en"),
        ...times.map((each) => formatValue(each, "seconds")),
        formatChange(1, 1 + share),
      ],
    }));
  const numbers = ["Calls", "Before", "After", "Of the sum"].map((number) => ({ number }));
  const title = "The cases that account for it";
  return [text, rows.length > 0 && table(title, ["Case", ...numbers], rows, { class: "stacked" })];
}
