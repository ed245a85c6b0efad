// Picks a benchmark and its cases. A track is one metric of one case; `at` indexes each axis.
"use strict";

const paramsOf = (benchmark, track) =>
  benchmark.axes.map((axis, position) => [axis.name, axis.labels[track.at[position]]]);
const storedParams = (benchmark, track) =>
  benchmark.axes.map((axis, position) => axis.stored[track.at[position]]);
const tracksOf = (benchmark, metric) =>
  benchmark.tracks.filter((track) => track.metric === metric.key);
const caseKey = (benchmark, track) =>
  paramsOf(benchmark, track)
    .map(([, label]) => label)
    .join(", ");
/** Equal for the cases that differ only in their provider. */
const shapeOf = (benchmark, track) =>
  track.at.filter((_, axis) => axis !== benchmark.providerAxis).join();
const providerOf = (benchmark, track) => paramsOf(benchmark, track)[benchmark.providerAxis]?.[1];
const versionAt = (benchmark, index) =>
  benchmark.versions.findLast((each) => each.at <= index)?.version;
/** Whether the suite still has the case. */
const isListed = (benchmark, track) => benchmark.isCurrent && !track.isUnlisted;

const trackAddress = (view, benchmark, track, commit) =>
  caseAddress(
    view,
    { benchmark: benchmark.name, metric: track.metric, params: paramsOf(benchmark, track) },
    commit.hash,
  );

/** The same case in another metric. */
const sibling = (benchmark, track, key) =>
  benchmark.tracks.find((other) => other.case === track.case && other.metric === key);

/** The indices of the commits that have a result of a track or of a benchmark. */
function measuredAt({ presences }, { presence }) {
  const edges = presences[presence];
  return edges.flatMap((start, at) =>
    at % 2 ? [] : Array.from({ length: edges[at + 1] - start }, (_, step) => start + step),
  );
}

const resultCount = ({ presences }, { presence }) =>
  presences[presence].reduce((total, edge, at) => total + (at % 2 ? edge : -edge), 0);

/** The newest of those commits up to `index`, or -1. */
function newestUpTo({ presences }, { presence }, index) {
  const edges = presences[presence];
  const run = edges.findLastIndex((start, at) => at % 2 === 0 && start <= index);
  return run < 0 ? -1 : Math.min(edges[run + 1] - 1, index);
}

const findBenchmark = (benchmarks, wanted) =>
  benchmarks.find(({ name }) => name === wanted) ??
  benchmarks.find(({ formerNames }) => formerNames.includes(wanted));

/** The one that the address names, under a former name too, or null. */
function namedBenchmark(view, benchmarks) {
  const wanted = view.get("benchmark");
  if (!wanted) return null;
  const found = findBenchmark(benchmarks, wanted);
  if (!found) {
    const instead = view.link(view.page);
    throw Object.assign(view.lacks(`benchmark ${wanted}`), { instead });
  }
  if (found.name !== wanted) view.notes.push(`${wanted} is now called ${found.name}.`);
  view.pin("benchmark", found.name);
  return found;
}

/** By default the current one with the highest `merits`, and then with the most to show. */
function chooseBenchmark(view, benchmarks, merits = () => []) {
  const rank = (each) =>
    [each.isCurrent, ...merits(each), each.measuresSpeed, each.tracks.length].map((key) => -key);
  const chosen = namedBenchmark(view, benchmarks) ?? sortedBy(benchmarks, rank)[0];
  view.pin("benchmark", chosen.name);
  return chosen;
}

/** Per axis, the indices of the values that the address names, or null. */
function namedValues(view, benchmark) {
  const names = benchmark.axes.map(({ name }) => `p.${name}`);
  const stray = [...view.query.keys()].find((key) => key.startsWith("p.") && !names.includes(key));
  if (stray)
    throw new Gone(`${benchmark.name} has no parameter ${stray.slice(2)}.`, [stray, "line"]);
  return benchmark.axes.map(({ name, labels }, axis) => {
    const wanted = view.query.getAll(names[axis]);
    const gone = wanted.filter((label) => label && !labels.includes(label));
    const message = `${benchmark.name} has no results for ${name} ${gone.join(", ")}.`;
    if (gone.length && gone.length === wanted.length)
      throw new Gone(message, [names[axis], "line"]);
    if (gone.length) view.notes.push(`${message} The link's other values are shown.`);
    return wanted.length ? [...labels.keys()].filter((at) => wanted.includes(labels[at])) : null;
  });
}

/**
 * Per axis, the indices of the values to show, which are pinned. Where the address names none, an
 * axis in `open` shows the values that it maps to, and the others take those of the group of
 * `candidates` with the highest `merits`.
 */
function chooseValues(view, benchmark, open, candidates, merits = () => []) {
  const named = namedValues(view, benchmark);
  const fitting = candidates.filter((track) =>
    track.at.every((index, axis) => named[axis]?.includes(index) ?? true),
  );
  const groups = groupBy(fitting, (track) => track.at.filter((_, axis) => !open.has(axis)).join());
  const rank = (group) =>
    [...merits(group), group.length, group[0].at[benchmark.sizeAxis] ?? 0].map((key) => -key);
  const example = sortedBy(groups, rank)[0]?.[0];
  return benchmark.axes.map(({ name, labels }, axis) => {
    if (named[axis]) return named[axis];
    const indices = open.get(axis) ?? [example?.at[axis] ?? 0];
    view.pin(
      `p.${name}`,
      indices.map((index) => labels[index]),
    );
    return indices;
  });
}

/** For `chooseValues`: these axes show all their values. */
const allOf = (benchmark, ...axes) =>
  new Map(
    axes
      .filter((at) => benchmark.axes[at])
      .map((at) => [at, [...benchmark.axes[at].labels.keys()]]),
  );

const isChosen = (track, chosen) => track.at.every((index, axis) => chosen[axis].includes(index));

/** The track that the address names as the chosen line, or null. */
function namedTrack(view, benchmark, tracks) {
  const wanted = view.get("line");
  if (!wanted) return null;
  const isIt = (track) => caseKey(benchmark, track) === wanted;
  const found = tracks.find(isIt) ?? benchmark.tracks.find(isIt);
  if (!found) throw new Gone(`${benchmark.name} has no case ${wanted}.`, ["line"]);
  return found;
}
