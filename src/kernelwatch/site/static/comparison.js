// Hands the site's data to the judge: one track at one commit as a point, and two as an outcome.
"use strict";

async function loadResult(machine, index) {
  const [{ values, fromEvidence }, evidence] = await Promise.all([
    loadCommit(machine, index),
    loadEvidence(machine, index),
  ]);
  return { index, values, fromEvidence: new Set(fromEvidence), ...evidence };
}

/** The digests that two results do not share, by their numbers. */
async function loadOtherDigests(machine, results) {
  const byCase = new Map(results[0].records.map((each) => [each.case, each.digest]));
  const pairs = results[1].records.map((each) => [byCase.get(each.case), each.digest]);
  const numbers = pairs.filter(([old, now]) => old && now && old !== now).flat();
  const digests = await Promise.all(numbers.map((number) => loadDigest(machine, number)));
  return new Map(numbers.map((number, at) => [number, digests[at]]));
}

/** As in compare/digests.py. A row gains its `differences`, even if they are allowed. */
function withOutputs(row, digests, isSameSource) {
  const isTold = row.metric.key === "value" || row.outcome === "better";
  const isJudged = row.values.every(isNumber) && row.outcome !== "benchmark changed";
  const sides = row.points.map(({ record }) => digests.get(record?.digest));
  const differences = (isTold && isJudged && outputDifferences(...sides)) || [];
  if (!differences.length) return row;
  const isChecked = sides.every((each) => each.is_checked);
  if (!isChecked && !isSameSource) return { ...row, outcome: "differs", differences };
  const why = isChecked ? "it passes its check" : "the sources are the same";
  return { ...row, differences: [`${differences[0]}, but ${why}`] };
}

/** One side for `judgePair`. */
function pointAt(result, track, metric) {
  const value = result.values[track.id];
  const found = result.recordOf(track);
  const record = Number.isNaN(value) && found?.status === "failed" ? undefined : found;
  const isTime = metric.isRate || metric.key === "value";
  const timing = record ? `${record.method ?? ""}/${record.bound ?? ""}` : "";
  return {
    value,
    record,
    processes: record?.values[metric.isRate ? "value" : metric.key] ?? [],
    interval: result.intervalOf(track),
    threshold: track.threshold ?? metric.thresholds[timing],
    signature: record?.signature,
    quick: record?.quick,
    onTheHost:
      metric.key === "host_time" ||
      (["host", "steps"].includes(record?.method) && metric.key !== "rank_memory"),
    method: isTime && record?.method,
    timerRevision: isTime && (record?.timer_revision ?? 1),
    overwrites: record?.overwrites,
    restored: record?.restored,
  };
}

const OUTCOME_OF_VERDICT = {
  slower: "worse",
  faster: "better",
  same: "same",
  undecided: "within noise",
};

/** The judge leaves a move undecided for several reasons, and only one of them is noise. */
function judgedOutcome(points, metric, alpha, nothingChanged) {
  const verdict = judgePair(...points, metric, alpha, nothingChanged);
  if (verdict !== "undecided") return OUTCOME_OF_VERDICT[verdict];
  const onOneTimer = points.map((each) => ({ ...each, method: null, timerRevision: null }));
  const standsOut = (sides) => ["slower", "faster"].includes(judgePair(...sides, metric, alpha));
  if (standsOut(onOneTimer) && !standsOut(points)) return "timer changed";
  const [before, after] = points;
  const isLarge = reaches(after.value / before.value, Math.max(before.threshold, after.threshold));
  return nothingChanged && isLarge ? "unexplained" : OUTCOME_OF_VERDICT[verdict];
}

const haveSameSources = (first, second) =>
  first.sources !== null && first.sources === second.sources;

/** Every track that either result has, with its outcome, as `asv compare` would mark it. */
function compareResults({ commits, benchmarks, launchChanges }, results, digests) {
  const isStored = ({ values, fromEvidence }, { id }) =>
    !Number.isNaN(values[id]) && !fromEvidence.has(id);
  const pairs = benchmarks.flatMap((benchmark) =>
    benchmark.metrics.flatMap((metric) =>
      tracksOf(benchmark, metric)
        .filter(({ id }) => !results.every(({ values }) => Number.isNaN(values[id])))
        .map((track) => ({
          benchmark,
          metric,
          track,
          stored: results.map((each) => isStored(each, track)),
        })),
    ),
  );
  // These share the chance of a false alarm, whichever of them the page shows.
  const tests = pairs.filter(
    ({ metric, track, stored }) => !metric.isRate && !track.isPeer && stored.includes(true),
  );
  const alpha = alphaAmong(tests.length);
  const isSameSource = haveSameSources(...results.map(({ index }) => commits[index]));
  const nothingChanged = (points) =>
    isSameSource && ranAlike(...points.map(({ record }) => record), launchChanges);
  const rows = pairs.map(({ benchmark, metric, track, stored }) => {
    const points = results.map((result) => pointAt(result, track, metric));
    const [before, after] = points.map(({ value }) => value);
    const versions = results.map(({ index }) => versionAt(benchmark, index));
    const outcome = () => {
      if (Number.isNaN(after))
        return points[1].record?.status === "skipped" ? "missing" : "not measured";
      if (!Number.isNaN(before) && versions.every(Boolean) && versions[0] !== versions[1])
        return "benchmark changed";
      if (!Number.isNaN(before) && stored.includes(false)) return "not judged";
      if (after === null) return before === null ? "still failing" : "newly failing";
      if (!isNumber(before)) return before === null ? "fixed" : "new";
      return judgedOutcome(points, metric, alpha, nothingChanged(points));
    };
    const row = { benchmark, metric, track, points, values: [before, after], outcome: outcome() };
    return withOutputs(row, digests, isSameSource);
  });
  // A rate restates its time, so it takes that verdict even if only the evidence holds it.
  const times = new Map(
    rows.filter(({ metric }) => metric.key === "value").map((row) => [row.track.case, row]),
  );
  return rows.map((row) =>
    row.metric.isRate && row.outcome === "not judged"
      ? { ...row, outcome: times.get(row.track.case)?.outcome ?? row.outcome }
      : row,
  );
}

/** What `asv compare` warns of. */
function comparisonWarnings(rows) {
  const pairs = rows
    .map(({ points }) => points.map(({ record }) => record))
    .filter((records) => records.every(Boolean));
  const differences = distinct(
    pairs.flatMap(([old, now]) => systemDifferences(old.system, now.system)),
  );
  const isRevised = ([old, now]) =>
    old.method === "graph" && now.method === "graph" && old.timer_revision !== now.timer_revision;
  return [
    differences.length > 0 &&
      `The commits were measured on different systems: ${withArrows(differences.join("; "))}.`,
    pairs.some(isRevised) &&
      `kernelwatch's timer was revised between the two, which can move a time by up to ${100 * TIMER_SHIFT}%.`,
    rows.some(({ points }) => timerWasReplaced(...points)) &&
      "Only one of the two was timed on all streams and with its stalls, and the other time may be too short or too long.",
    rows.some(({ points }) => restoringBegan(...points)) &&
      "Only one of the two was timed with the inputs restored that each call overwrites.",
  ].filter(Boolean);
}
