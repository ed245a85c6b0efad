// How far apart two sets of per-process values are. It follows compare/intervals.py.
"use strict";

const TRIM_FROM = 6;

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const mean = (numbers) => sum(numbers) / numbers.length;
const squares = (numbers) => sum(numbers.map((each) => (each - mean(numbers)) ** 2));
const ascending = (numbers) => [...numbers].sort((a, b) => a - b);

/** [ratio, low, high] of after / before, turned so that above 1 is worse. */
function costInterval(before, after, higherIsBetter, alpha) {
  let ratios;
  if (Math.min(...before, ...after) > 0) {
    const logs = [before, after].map((side) => ascending(side.map(Math.log)));
    ratios = boundsOf(withinModes(...logs) ?? differenceOf(...logs), alpha).map(Math.exp);
  } else {
    const changes = boundsOf(differenceOf(ascending(before), ascending(after)), alpha);
    ratios = changes.map((change) => 1 + (change && change / Math.abs(median(before))));
  }
  const inverse = (ratio) => (ratio > 0 ? 1 / ratio : Infinity);
  return higherIsBetter ? [ratios[0], ratios[2], ratios[1]].map(inverse) : ratios;
}

function boundsOf({ size, variance, freedom }, alpha) {
  let margin = Math.sqrt(variance);
  if (0 < margin && margin < Infinity) margin *= studentQuantile(freedom, alpha);
  return [size, size - margin, size + margin];
}

function differenceOf(...sides) {
  const [old, now] = sides.map((ordered) => {
    const { length } = ordered;
    if (length === 1) return { size: ordered[0], variance: Infinity, freedom: 1 };
    const cut = length >= TRIM_FROM ? Math.floor(length * 0.2) : 0;
    const kept = ordered.slice(cut, length - cut);
    const winsorised = ordered.map((each) => Math.min(Math.max(each, kept[0]), kept.at(-1)));
    // Rounding must not give equal values a variance.
    const spread = kept[0] === kept.at(-1) ? 0 : squares(winsorised);
    const freedom = kept.length - 1;
    return {
      size: spread ? mean(kept) : kept[0],
      variance: spread / kept.length / freedom,
      freedom,
    };
  });
  const [oldCount, count] = sides.map(({ length }) => length);
  if ((oldCount === 1) !== (count === 1)) {
    const { variance, freedom } = count === 1 ? old : now;
    return { size: now.size - old.size, variance: variance * (oldCount + count), freedom };
  }
  const variance = old.variance + now.variance;
  const freedom = 1 / sum([old, now].map((side) => (side.variance / variance) ** 2 / side.freedom));
  return { size: now.size - old.size, variance, freedom };
}

function withinModes(old, now) {
  const pooled = ascending([...old, ...now]);
  if (pooled.length < 2 * TRIM_FROM) return null;
  const gaps = pooled.slice(1).map((value, index) => value - pooled[index]);
  const gap = Math.max(...gaps);
  const edge = pooled[gaps.lastIndexOf(gap)];
  const modes = [false, true].map((isSlow) =>
    [old, now].map((side) => side.filter((value) => value > edge === isSlow)),
  );
  const groups = modes.flat();
  if (groups.some((group) => !group.length)) return null;
  const freedom = pooled.length - groups.length;
  const variance = sum(groups.map(squares)) / freedom;
  if (gap < 10 * Math.sqrt(variance) || fisherExact(...groups.map(({ length }) => length)) < 0.01)
    return null;
  const weights = modes.map(([a, b]) => 1 / (1 / a.length + 1 / b.length));
  const shift = sum(modes.map(([a, b], mode) => weights[mode] * (mean(b) - mean(a))));
  return { size: shift / sum(weights), variance: variance / sum(weights), freedom };
}

function fisherExact(oldFast, newFast, oldSlow, newSlow) {
  const choose = (n, k) => (k < 0 || k > n ? 0 : k === 0 ? 1 : (choose(n - 1, k - 1) * n) / k);
  const fast = oldFast + newFast;
  const ways = Array.from(
    { length: fast + 1 },
    (_, count) => choose(oldFast + oldSlow, count) * choose(newFast + newSlow, fast - count),
  );
  return sum(ways.filter((each) => each <= ways[oldFast] * (1 + 1e-9))) / sum(ways);
}

/**
 * The t that is exceeded with probability `alpha`. With t = sqrt(freedom) / tan(angle), the tail is
 * the integral of sin(angle) ** (freedom - 1) from 0, which Newton's method inverts in logarithms.
 */
function studentQuantile(freedom, alpha) {
  const slices = 2 * Math.ceil(50 + 30 * Math.sqrt(freedom));
  const integral = (end) => {
    // Simpson's rule in u, where angle = end * u ** 3 smooths the start.
    const height = (u) => 3 * u * u * Math.sin(end * u ** 3) ** (freedom - 1);
    let total = height(1);
    for (let slice = 1; slice < slices; slice++)
      total += (slice % 2 ? 4 : 2) * height(slice / slices);
    return (end * total) / (3 * slices);
  };
  let angle = Math.PI / 2;
  const wanted = 2 * alpha * integral(angle);
  for (let shrink = 0, steps = 0; Math.abs(shrink - 1) > 1e-10 && steps < 50; steps++) {
    const tail = integral(angle);
    shrink = (wanted / tail) ** (tail / (angle * Math.sin(angle) ** (freedom - 1)));
    angle *= shrink;
  }
  return Math.sqrt(freedom) / Math.tan(angle);
}
