// The judge's verdict on one series at two commits. It follows compare/pair.py and the files that
// it imports, which give the reasons, and a test holds the two together. Any two commits can be
// compared, which makes too many verdicts to publish.
"use strict";

const SUITE_ALPHA = 0.01;
const CASE_ALPHA = 0.005;
const HOST_TIMED = 0.1;
const TIMER_SHIFT = 0.05;
const WITH_STALLS = 3;

const alphaAmong = (tests) => Math.min(CASE_ALPHA, SUITE_ALPHA / Math.max(tests, 1));

/**
 * "slower", "faster", "same" or "undecided". Each side is `{value, processes, interval, threshold,
 * signature, quick, onTheHost, method, timerRevision, overwrites, restored}`. A rate's processes
 * are those of the time that it restates. Only a time or a rate has a `method` and a revision.
 */
function judgePair(before, after, metric, alpha, nothingChanged = false) {
  const kind = judgeValues(before, after, metric, alpha);
  const isAnySize = timerWasReplaced(before, after) || restoringBegan(before, after);
  if (kind !== "same" && (nothingChanged || isAnySize)) return "undecided";
  const isGraph = before.method === "graph" && after.method === "graph";
  if (kind === "same" || !isGraph || before.timerRevision === after.timerRevision) return kind;
  const [ratio] = costInterval([before.value], [after.value], false, alpha);
  return reaches(ratio, TIMER_SHIFT) ? kind : "undecided";
}

const restoringBegan = (...sides) =>
  ["overwrites", "restored"].every((key) => sides.some((each) => each.method && each[key]?.length));

function timerWasReplaced(...sides) {
  const hosts = sides.map(({ method, timerRevision }) => method === "host" && (timerRevision || 1));
  if (hosts.includes(1) && hosts.includes(WITH_STALLS)) return true;
  const others = sides.filter(({ method }) => method !== "cupti");
  if (others.length !== 1) return false;
  const [{ method, signature, timerRevision }] = others;
  if (method === "events" && sides[0].signature === sides[1].signature) return true;
  return Boolean(method) && !signature && (timerRevision || 1) === 1;
}

function judgeValues(before, after, { higherIsBetter, isRate }, alpha) {
  const threshold = Math.max(before.threshold, after.threshold);
  const showsProcesses = ({ processes, signature, quick }) =>
    processes.length > (signature && !quick ? 0 : 1);
  if (showsProcesses(before) && showsProcesses(after)) {
    const sides = [before.processes, after.processes];
    const higher = higherIsBetter && !isRate;
    const kind = judge(...sides, threshold, higher, alpha);
    const canAgree = before.signature && before.signature === after.signature;
    if (kind === "undecided" && canAgree && agree(...sides, threshold, higher, after.onTheHost))
      return after.onTheHost ? kind : "same";
    const [cost] = costInterval(...sides, higher, alpha);
    const isFar = sides.some(({ length }) => length === 1) && reaches(cost, 3 * threshold);
    return isFar ? (cost > 1 ? "slower" : "faster") : kind;
  }
  const [ratio] = costInterval([before.value], [after.value], higherIsBetter, alpha);
  if (!reaches(ratio, Math.max(threshold, HOST_TIMED))) return "same";
  const [old, now] = [before.interval, after.interval];
  if (old && now && old[0] <= now[1] && now[0] <= old[1]) return "undecided";
  return ratio > 1 ? "slower" : "faster";
}

const reaches = (ratio, threshold) => !(1 / (1 + threshold) < ratio && ratio < 1 + threshold);

function agree(before, after, threshold, higherIsBetter, onTheHost) {
  const [cost] = costInterval([median(before)], [median(after)], higherIsBetter, CASE_ALPHA);
  const processes = 2 / (1 / before.length + 1 / after.length);
  const [atFirst, toCatch] = onTheHost ? [0.75, 2] : [0.5, 1.5];
  const allowed = Math.min(toCatch - (toCatch - atFirst) / Math.sqrt(processes), 1);
  return 1 / (1 + threshold) < cost && cost < 1 + allowed * threshold;
}

function judge(before, after, threshold, higherIsBetter, alpha) {
  const [ratio, low, high] = costInterval(before, after, higherIsBetter, CASE_ALPHA);
  if (!reaches(ratio, threshold))
    return reaches(low, threshold) || reaches(high, threshold) ? "undecided" : "same";
  const [, least, most] = costInterval(before, after, higherIsBetter, alpha);
  const [lower, upper] = [before, after].map(ascending).sort((a, b) => a[0] - b[0]);
  const top = lower.at(-1) * (1 + 3 * threshold);
  const lieApart = Math.min(before.length, after.length) >= 5 && 0 < top && top <= upper[0];
  if (least <= 1 && 1 <= most && !lieApart) return "undecided";
  return ratio > 1 ? "slower" : "faster";
}

/** As in compare/causes.py. A library that only one lists is no difference. */
function systemDifferences(before, after) {
  const differing = (name, key, absent) =>
    before[key] !== after[key] && `${name} ${before[key] || absent} -> ${after[key] || absent}`;
  const card =
    before.gpu_uuid !== after.gpu_uuid &&
    `another ${after.gpu ?? "None"}: ${before.gpu_uuid ?? "None"} -> ${after.gpu_uuid ?? "None"}`;
  const libraries = Object.entries(before.libraries).map(
    ([name, version]) =>
      (after.libraries[name] ?? version) !== version &&
      `${name} ${version} -> ${after.libraries[name]}`,
  );
  return [
    differing("GPU", "gpu", "none") || card,
    differing("CPU", "cpu", ""),
    differing("driver", "driver", "absent"),
    ...libraries,
  ].filter(Boolean);
}

/**
 * Whether two records of commits with the same sources leave nothing for a commit to answer for.
 * `launchChanges` are the pairs of parts that site/parts.py found to differ.
 */
function ranAlike(before, after, launchChanges) {
  if (!before || !after) return true;
  if (before.signature && after.signature && before.signature !== after.signature) return false;
  const software = ({ system: { driver, libraries } }) => ({ driver, libraries });
  if (systemDifferences(software(before), software(after)).length) return false;
  return !launchChanges.some(([old, now]) => old === before.part && now === after.part);
}
