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
const versionAt = (benchmark, index) =>
  benchmark.versions.findLast((each) => each.at <= index)?.version;

function caseName(params) {
  return params
    .map(([name, label]) => (name === "provider" ? label : `${name}=${label}`))
    .join(", ");
}

function isPeer(benchmark, track) {
  return benchmark.peers.includes(storedParams(benchmark, track)[benchmark.providerAxis]);
}

/** The same case in another metric. */
function sibling(benchmark, track, key) {
  return benchmark.tracks.find(
    (other) => other.metric === key && other.at.every((index, axis) => index === track.at[axis]),
  );
}

/** By default the current benchmark that has most to show: sizes, peers and cases. */
function chooseBenchmark(view, benchmarks) {
  const weight = (each) =>
    each.isCurrent ? each.tracks.length * (each.measuresSpeed ? 10 : 1) : 0;
  const chosen =
    view.choose("benchmark", benchmarks, (each) => each.name) ??
    benchmarks.reduce((best, each) => (weight(each) > weight(best) ? each : best));
  view.pin("benchmark", chosen.name);
  return chosen;
}

/**
 * Per axis, the indices of the values to show. Where the address names none, the `open` axes show
 * all, and the others take the values of one case that is known to exist.
 */
function chooseValues(view, benchmark, open, candidates) {
  const named = benchmark.axes.map(({ name, labels }) => {
    const wanted = view.query.getAll(`p.${name}`);
    view.unknown.push(
      ...wanted
        .filter((label) => label && !labels.includes(label))
        .map((label) => `${name} ${label}`),
    );
    return wanted.length
      ? labels.flatMap((label, index) => (wanted.includes(label) ? [index] : []))
      : null;
  });
  const fitting = candidates.filter((track) =>
    track.at.every((index, axis) => named[axis]?.includes(index) ?? true),
  );
  const groups = groupBy(fitting, (track) =>
    track.at.filter((_, axis) => !open.includes(axis)).join(),
  );
  const size = (group) => group[0].at[benchmark.sizeAxis] ?? 0;
  const example = groups.sort((a, b) => b.length - a.length || size(b) - size(a))[0]?.[0];
  return benchmark.axes.map(
    ({ labels }, axis) =>
      named[axis] ?? (open.includes(axis) ? [...labels.keys()] : [example?.at[axis] ?? 0]),
  );
}

const isChosen = (track, chosen) => track.at.every((index, axis) => chosen[axis].includes(index));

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
  const inOrder = (a, b) => varying.map((axis) => a.at[axis] - b.at[axis]).find(Boolean) ?? 0;
  const groups = groupBy([...tracks].sort(inOrder), (track) =>
    varying.map((axis) => track.at[axis]).join(),
  );
  const others = varying.filter((axis) => axis !== providerAxis);
  const variantOf = (track) => caseName(others.map((axis) => paramsOf(benchmark, track)[axis]));
  const variants = [...new Set(groups.map(([track]) => variantOf(track)))];
  const byProvider = varying.includes(providerAxis) && variants.length <= DASHES.length;
  return groups.map((members, position) => {
    const [track] = members;
    const name =
      caseName(varying.map((axis) => paramsOf(benchmark, track)[axis])) ||
      benchmark.method.split(".").at(-1);
    return {
      tracks: members,
      name: name + (ignoredAxis !== providerAxis && isPeer(benchmark, track) ? " (peer)" : ""),
      variant: variantOf(track),
      look: byProvider
        ? lookOf(track.at[providerAxis], variants.indexOf(variantOf(track)))
        : lookOf(position, Math.floor(position / MARKERS.length)),
    };
  });
}
