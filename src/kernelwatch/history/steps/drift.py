"""Finds a series that has crept away from its best level, by moves too small to be steps."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kernelwatch.history.steps.noise import Floats

FEWEST_RESULTS = 8
_NARROW, _WIDE, _RESULTS_FOR_WIDE = 3, 9, 36
_FEWEST_BLOCKS = 8
_MEDIAN_IN_SIGMAS = 0.6745 * math.sqrt(6)  # of the absolute second difference of normal values
_MEDIANS_INEFFICIENCY = 1.25
_CLEAR_SIGMAS = 4.5
_STRETCH, _NEARLY_ALL = 25, 0.85


@dataclass(frozen=True)
class Drift:
    best: int  # the last point on the best level
    clear: int  # the point since which the loss has been beyond the threshold and the noise
    loss: float
    error: float


def find_drift(costs: Floats, threshold: float) -> Drift | None:
    """`costs` are logarithms without their steps, with a sign that makes higher worse."""
    if len(costs) < FEWEST_RESULTS or np.ptp(costs) < math.log1p(threshold):
        return None
    width = _WIDE if len(costs) >= _RESULTS_FOR_WIDE else _NARROW
    levels = np.median(sliding_window_view(costs, width), axis=1)
    error = _curvature_noise(costs) * _MEDIANS_INEFFICIENCY / math.sqrt(width)
    if len(blocks := levels[::width]) >= _FEWEST_BLOCKS:
        # Correlated noise moves a level more than the single results suggest.
        error = max(error, _curvature_noise(blocks))
    # The lowest of many levels lies below the true best, by about this much.
    luck = error * math.sqrt(2 * math.log(len(blocks)))
    lowest = float(levels.min())
    on_best = np.flatnonzero(levels <= lowest + luck + error)
    best = float(np.median(levels[on_best]))
    bar = max(best + math.log1p(threshold), lowest + luck + _CLEAR_SIGMAS * error)
    if levels[-1] < bar:
        return None
    start, halfway = int(on_best[-1]), (best + levels[-1]) / 2
    # Timings that keep landing on two values have streaks of either.
    around_best = costs[max(start + width - _STRETCH, 0) : start + width]
    if min(np.mean(around_best < halfway), np.mean(costs[-width:] > halfway)) < _NEARLY_ALL:
        return None
    # The first crossing stays where it is as results are added.
    clear = start + int(np.argmax(levels[start:] >= bar))
    return Drift(start + width // 2, clear + width // 2, float(levels[-1]) - best, error)


def _curvature_noise(values: Floats) -> float:
    """Estimates a standard deviation that a steady slope leaves as it is."""
    bends = np.abs(np.diff(values, 2))
    # The median of a few is often far too low.
    return float(np.median(bends)) / _MEDIAN_IN_SIGMAS * (1 + 3 / len(bends))
