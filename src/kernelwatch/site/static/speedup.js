// A benchmark's speed-up over the best peer of each case, or over one provider.
"use strict";

const SPEEDUP = { key: "speedup", unit: "×", higherIsBetter: true };

const canCompareProviders = ({ measuresSpeed, axes, providerAxis }) =>
  measuresSpeed && axes[providerAxis]?.labels.length > 1;

/** Returns the options and the chosen one. By default that is the first with a result. */
function chooseBaseline(view, benchmark, present) {
  const { providerAxis, axes, tracks } = benchmark;
  const providers = axes[providerAxis].labels.map((name, at) => ({
    key: name,
    name,
    includes: (track) => track.at[providerAxis] === at,
  }));
  const bestPeer = { key: "", name: "the best peer", includes: (each) => each.isPeer };
  const options = [bestPeer, ...providers].filter(({ includes }) => tracks.some(includes));
  const usable = options.find(({ includes }) => present.some(includes));
  return [options, view.choose("baseline", options, ({ key }) => key, usable)];
}

/** A function from a track to `{value, baseline}`, which names the provider that it is set against. */
function speedupReader(benchmark, values, rivals) {
  return (track) => {
    const best = fastestRival(benchmark, track, rivals, (each) => values[each.id]);
    if (!best) return { value: values[track.id] === null ? null : NaN };
    const value = values[track.id] && speedupOver(benchmark, values[best.id], values[track.id]);
    return { value: value === 0 ? NaN : value, baseline: providerOf(benchmark, best) };
  };
}
