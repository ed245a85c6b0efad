"""Finds the steps in one series of results.

The noise comes from the differences between neighbours, and spikes of one or two results are set
aside. The rest is fitted as a level that both wanders and steps, so that drift raises the bar for a
step. A step is dropped if outliers explain it or if its whole interval lies below the threshold.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernelwatch.history.steps.fit import Fit, Model, best_fit
from kernelwatch.history.steps.noise import Floats, Indices, Mask, inliers, local_noise

# For results without evidence. A long series shows its own noise, so this can be small.
DEFAULT_THRESHOLD = 0.01
FEWEST_RESULTS = 4
RESULTS_TO_CONFIRM = 3
_RESULTS_AT_THE_START = 2

_LEAST_RELATIVE_NOISE = 1e-4
_LEAST_LINEAR_NOISE = 1e-10
# In thresholds. Without it, every wiggle of a very quiet series would be a level of its own.
_NEGLIGIBLE = 0.08
# A level is believed once outliers alone would fill it this rarely.
_CHANCE_OF_OUTLIERS = 2e-5
_BRIEF = 15
_NEIGHBOURHOOD = 50
_LEAST_ODDS = 0.002
_INTERVAL_SIGMAS = 2.5


@dataclass(frozen=True)
class ChangePoint:
    """A possible position of a step: the last result on the old level and the first on the new."""

    before: int
    after: int
    odds: float = 1.0  # its likelihood, relative to the likeliest one's


@dataclass(frozen=True)
class Step:
    candidates: tuple[ChangePoint, ...]  # the likeliest first
    old: float
    new: float
    error: float  # the standard error of `new - old`
    confirmed: bool

    @property
    def start(self) -> int:
        """Returns the likeliest first result on the new level."""
        return self.candidates[0].after

    @property
    def ratio(self) -> float | None:
        """Returns None for a step up from zero."""
        ratio = self.new / self.old if self.old else math.inf
        return ratio if math.isfinite(ratio) else None


def find_steps(values: Floats, threshold: float = DEFAULT_THRESHOLD) -> list[Step]:
    """Returns the steps that may be as large as `threshold`, oldest first. NaN is a gap."""
    present = np.flatnonzero(np.isfinite(values))
    series = values[present]
    if len(series) < FEWEST_RESULTS or series.min() == series.max():
        return []
    # Noise grows with the level, so ratios are what counts, where they exist.
    logarithmic = bool(series.min() > 0)
    magnitude = float(np.abs(series).max())
    series = np.log(series) if logarithmic else series / magnitude
    own_noise = local_noise(series, _LEAST_RELATIVE_NOISE if logarithmic else _LEAST_LINEAR_NOISE)
    least = math.log1p(threshold) if logarithmic else 0.0
    noise = own_noise.clip(min=_NEGLIGIBLE * least)

    kept = inliers(series, noise)
    if _is_level(series[kept], noise, least):
        return []
    while True:
        if len(kept) < FEWEST_RESULTS:
            return []
        model, fit = best_fit(series[kept], noise[kept], present[kept])
        transient = _transient_levels(series, kept, fit)
        if not transient.any():
            break
        kept = kept[~transient]

    steps = []
    for cut in np.flatnonzero(fit.cuts).tolist():
        old, new = fit.levels[cut : cut + 2].tolist()
        if not _moves_the_median(series, kept, fit, cut):
            continue
        needed = _results_needed(series, kept, fit, cut + 1, fit.sizes[cut])
        error = float(fit.errors[cut] * own_noise[kept[cut]] / noise[kept[cut]])
        if logarithmic:
            old, new = math.exp(old), math.exp(new)
            error *= min(old, new)
        else:
            old, new, error = old * magnitude, new * magnitude, error * magnitude
        if abs(new - old) + _INTERVAL_SIGMAS * error >= threshold * min(abs(old), abs(new)):
            candidates = tuple(
                ChangePoint(int(present[point.before]), int(present[point.after]), point.odds)
                for point in _candidates(series, kept, model, fit, cut)
            )
            steps.append(Step(candidates, old, new, error, len(kept) - cut - 1 >= needed))
    return steps


def _is_level(series: Floats, noise: Floats, least: float) -> bool:
    """Most series never come near their threshold, and need no fit."""
    return bool(np.ptp(series) + _INTERVAL_SIGMAS * noise.max() < least)


def _transient_levels(series: Floats, kept: Indices, fit: Fit) -> Mask:
    """Marks the kept points on levels that are too short-lived to tell from outliers.

    The newest level may yet last, and one between two very different others is no spike.
    """
    transient = np.zeros(len(kept), dtype=bool)
    for start, end in pairwise([0, *(np.flatnonzero(fit.cuts) + 1).tolist()]):
        height = -fit.sizes[end - 1]
        spike = start == 0 or 0.2 < fit.sizes[start - 1] / height < 5
        # Next to a transient level, the true level looks like a spike too.
        if not spike or (start and transient[start - 1]):
            continue
        too_short = end - start < _results_needed(series, kept, fit, start, height)
        if too_short or _is_recurring(series, kept, fit, start, end):
            transient[start:end] = True
    return transient


def _is_recurring(series: Floats, kept: Indices, fit: Fit, start: int, end: int) -> bool:
    """Tells whether single results nearby also visit this brief level, as bursts of noise do."""
    if end - start > _BRIEF:
        return False
    level, height = fit.levels[end - 1], abs(fit.sizes[end - 1])
    nearby = _around(int(kept[start]), _NEIGHBOURHOOD, len(series))
    elsewhere = np.abs(np.interp(nearby, kept, fit.levels) - level) > height / 2
    return bool(np.count_nonzero(elsewhere & (np.abs(series[nearby] - level) < height / 4)) >= 2)


def _around(centre: int, reach: int, length: int) -> Indices:
    return np.arange(max(centre - reach, 0), min(centre + reach, length))


def _results_needed(series: Floats, kept: Indices, fit: Fit, start: int, height: float) -> int:
    """Returns how long a level must last, given how often outliers nearby went as far."""
    nearby = _around(int(kept[start]), 2 * _NEIGHBOURHOOD, len(series))
    offsets = series[nearby] - np.interp(nearby, kept, fit.levels)
    share = np.count_nonzero(offsets * height > height**2 / 2) / len(nearby)
    if not share:
        # The first level had no chance to last longer.
        return RESULTS_TO_CONFIRM if start else _RESULTS_AT_THE_START
    return max(RESULTS_TO_CONFIRM, math.ceil(math.log(_CHANCE_OF_OUTLIERS) / math.log(share)))


def _moves_the_median(series: Floats, kept: Indices, fit: Fit, cut: int) -> bool:
    """Returns False if only the share of outliers changed, and the usual result did not."""
    bounds = [0, *(np.flatnonzero(fit.cuts) + 1).tolist(), len(kept)]
    index = bounds.index(cut + 1)
    first = kept[max(bounds[index - 1], cut + 1 - _NEIGHBOURHOOD)]
    last = kept[min(bounds[index + 1] - 1, cut + _NEIGHBOURHOOD)]
    moved = np.median(series[kept[cut + 1] : last + 1]) - np.median(series[first : kept[cut] + 1])
    return bool(moved / fit.sizes[cut] > 0.4)


def _candidates(
    series: Floats, kept: Indices, model: Model, fit: Fit, cut: int
) -> list[ChangePoint]:
    rest = model.without(fit, cut)
    # On the fit's own noise: without the step, its size would be counted as noise.
    scores = rest.scores * (rest.errors[cut] / fit.errors[cut]) ** 2
    stretch = np.cumsum(rest.cuts)
    rivals = (stretch == stretch[cut]) & ~rest.cuts & (rest.sizes * fit.sizes[cut] > 0)
    rivals &= np.abs(np.arange(len(rivals)) - cut) <= _NEIGHBOURHOOD
    odds = np.where(rivals, np.exp(np.minimum(scores - scores[cut], 0) / 2), 0.0)
    others = [k for k in np.flatnonzero(odds >= _LEAST_ODDS).tolist() if k != cut]
    return [
        ChangePoint(before, after, float(odds[k]))
        for k in [cut, *sorted(others, key=lambda k: -odds[k])]
        for before, after in _edges(series, int(kept[k]), int(kept[k + 1]))
    ]


def _edges(series: Floats, before: int, after: int) -> list[tuple[int, int]]:
    """Lists where a step between two kept points may be, given an outlier between them."""
    if after - before != 2:
        return [(before, after)]
    old, outlier, new = series[before : after + 1]
    early, late = (before, before + 1), (before + 1, after)
    if abs(outlier - new) < abs(new - old) / 4:
        return [early]
    return [late] if abs(outlier - old) < abs(new - old) / 4 else [late, early]
