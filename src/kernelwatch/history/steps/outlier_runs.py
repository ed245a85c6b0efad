"""Recognises runs that landed on another kind of host, as hosted CI hands them out.

Such a run moves every benchmark at once, and the next run moves them back.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from kernelwatch.history.steps.detector import Step, find_steps
from kernelwatch.history.steps.noise import OUTLIER_SIGMAS, Floats, Mask

_FEWEST_SERIES = 5
_WINDOW = 40
_NEARBY = 20
_MAJORITY = 0.6
_LEAST_SWITCH_RATE = 0.12
_LOWER_QUARTILE_IN_SIGMAS = 0.3186 * np.sqrt(2)  # of the absolute difference of two normal values
_LEAST_TOLERANCE = 0.01


def outlier_runs(times: Floats) -> Mask:
    """Marks the runs unlike most of those around them. Rows are series, and columns are runs.

    None are marked where such runs are rare: there, a slowdown of everything is news.
    """
    times = np.where(times > 0, times, np.nan)
    times = times[np.isfinite(times).sum(axis=1) >= _WINDOW]
    judged = np.isfinite(times).sum(axis=0) >= _FEWEST_SERIES
    is_outlier = np.zeros(len(judged), dtype=bool)
    if judged.sum() < 2 * _WINDOW:
        return is_outlier
    logs = np.log(times)
    pace = _middle_mean((logs - np.nanmedian(logs, axis=1, keepdims=True))[:, judged])

    jumps = np.abs(np.diff(pace, prepend=pace[1]))
    noise = float(np.percentile(jumps, 25)) / _LOWER_QUARTILE_IN_SIGMAS
    tolerance = max(OUTLIER_SIGMAS * noise, _LEAST_TOLERANCE)
    switch_rate = uniform_filter1d((jumps > tolerance).astype(float), 2 * _WINDOW + 1)

    # Either side's usual pace will do, so both sides of a lasting step survive.
    usual = _like_most_before(pace, tolerance) | _like_most_before(pace[::-1], tolerance)[::-1]
    is_outlier[judged] = ~usual & (switch_rate >= _LEAST_SWITCH_RATE)
    return is_outlier


def steps_despite_outlier_runs(values: Floats, threshold: float, outliers: Mask) -> list[Step]:
    """Returns the steps that show through all runs, and finer ones among the usual host's."""
    steps = find_steps(values, threshold)
    if not outliers.any():
        return steps
    visits = set(_visits_to_other_hosts(values, steps, outliers))
    steps = [step for step in steps if step not in visits]
    finer = find_steps(np.where(outliers, np.nan, values), threshold)
    confirmed = (step for step in finer if step.confirmed)
    return steps + [step for step in confirmed if not any(_same(step, each) for each in steps)]


def _visits_to_other_hosts(values: Floats, steps: list[Step], outliers: Mask) -> Iterator[Step]:
    for there, back in pairwise(steps):
        visit = outliers[there.start : back.start]
        returns = abs(back.new - there.old) < abs(there.new - there.old) / 2
        if returns and len(visit) < _NEARBY and visit.all():
            yield from (there, back)
    for step in steps:
        start = step.start
        if not step.confirmed and outliers[start:].all():
            earlier = values[:start]
            lately = earlier[np.isfinite(earlier)][-2 * _NEARBY :]
            if lately.min() <= step.new <= lately.max():
                yield step


def _same(one: Step, other: Step) -> bool:
    here, there = one.candidates[0], other.candidates[0]
    apart = max(here.before - there.after, there.before - here.after)
    return (one.new > one.old) == (other.new > other.old) and apart < _NEARBY


def _middle_mean(values: Floats) -> Floats:
    """Averages each column's middle half. A median jitters where the series have stepped apart."""
    shares = (np.arange(len(values))[:, None] + 0.5) / np.isfinite(values).sum(axis=0)
    return np.asarray(np.sort(values, axis=0).mean(axis=0, where=np.abs(shares - 0.5) <= 0.25))


def _like_most_before(pace: Floats, tolerance: float) -> Mask:
    windows = sliding_window_view(np.pad(pace, (_WINDOW, 0), constant_values=np.inf), _WINDOW)
    alike = np.abs(windows[:-1] - pace[:, None]) <= tolerance
    return np.asarray(alike.mean(axis=1) >= _MAJORITY)
