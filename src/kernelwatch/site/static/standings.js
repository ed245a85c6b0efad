// How each case of ours stands against its best peer and the hardware limit.
"use strict";

const STANDING_OF_VERDICT = {
  slower: "behind",
  faster: "ahead",
  same: "level",
  undecided: "level",
};

const speedupOver = ({ metrics: [own] }, theirs, ours) =>
  own.higherIsBetter ? ours / theirs : theirs / ours;

/** Among `rivals`, the fastest one of the track's shape. */
function fastestRival(benchmark, track, rivals, valueOf) {
  const shape = shapeOf(benchmark, track);
  const alike = rivals.filter((each) => valueOf(each) > 0 && shapeOf(benchmark, each) === shape);
  return sortedBy(alike, (each) => [speedupOver(benchmark, valueOf(each), 1)])[0];
}

/**
 * Worst first: `{benchmark, track, index, value, share, peer, failedPeers, speedup, outcome}`.
 * `indexOf` gives the commit whose result of a track counts, or -1. Whether a case is behind is the
 * judge's verdict.
 */
async function standingsAt(machine, benchmarks, indexOf) {
  const timed = benchmarks.filter(({ measuresSpeed }) => measuresSpeed);
  const own = timed.map((benchmark) =>
    tracksOf(benchmark, benchmark.metrics[0]).filter((track) => indexOf(track, benchmark) >= 0),
  );
  const indices = new Map(
    own.flatMap((tracks, at) => tracks.map((t) => [t, indexOf(t, timed[at])])),
  );
  const loaded = await Promise.all(distinct(indices.values()).map((at) => loadResult(machine, at)));
  const results = new Map(loaded.map((result) => [result.index, result]));
  const resultOf = (track) => results.get(indices.get(track));
  const valueOf = (track) => resultOf(track).values[track.id];

  const rows = timed.flatMap((benchmark, at) => {
    const peers = own[at].filter((track) => track.isPeer);
    const failed = peers.filter((track) => valueOf(track) === null);
    const version = (track) => versionAt(benchmark, indices.get(track));
    return own[at]
      .filter((track) => !peers.includes(track) && (valueOf(track) > 0 || valueOf(track) === null))
      .map((track) => {
        const comparable = peers.filter((peer) => version(peer) === version(track));
        const [value, best] = [valueOf(track), fastestRival(benchmark, track, comparable, valueOf)];
        const peer = value &&
          best && { track: best, index: indices.get(best), value: valueOf(best) };
        const share = resultOf(track).values[sibling(benchmark, track, "limit_share")?.id];
        const speedup = peer ? speedupOver(benchmark, peer.value, value) : NaN;
        const failedPeers = failed
          .filter((each) => shapeOf(benchmark, each) === shapeOf(benchmark, track))
          .map((each) => ({ track: each, reason: resultOf(each).recordOf(each)?.reason }));
        const index = indices.get(track);
        return { benchmark, track, index, value, share, peer, failedPeers, speedup };
      });
  });
  // Each row is read for itself, so the chance of a false alarm is not shared among them.
  const outcomeOf = ({
    benchmark: {
      metrics: [metric],
    },
    track,
    peer,
    failedPeers,
    value,
  }) => {
    if (value === null) return "failing";
    if (!peer) return failedPeers.length ? "peer failed" : "without a peer";
    const points = [peer.track, track].map((each) => pointAt(resultOf(each), each, metric));
    return STANDING_OF_VERDICT[judgePair(...points, metric, CASE_ALPHA)];
  };
  return sortedBy(
    rows.map((row) => ({ ...row, outcome: outcomeOf(row) })),
    ({ value, peer, speedup, failedPeers, share }) => [
      ...[value !== null, !peer, speedup || 0],
      ...[!failedPeers.length, share || 1e9],
    ],
  );
}
