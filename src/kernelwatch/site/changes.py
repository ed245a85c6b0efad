"""The changes that the site shows, and which of the regressions among them still stand."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from kernelwatch.judge import pair as comparisons
from kernelwatch.judge.causes import causes
from kernelwatch.judge.changes import Change, find_changes, threshold_of
from kernelwatch.judge.steps.detector import FEWEST_RESULTS, Place, Step
from kernelwatch.judge.verdicts import SUITE_ALPHA
from kernelwatch.store.history import CaseHistory, History
from kernelwatch.store.history_evidence import EvidenceLookup

_RECOVERY_SIGMAS = 3
_THRESHOLDS_WITHOUT_CAUSE = 3


def changes_of(history: History, evidence: EvidenceLookup) -> list[Change]:
    """Oldest first. Rates are left out: they take their time's changes."""
    judged = tuple(
        series
        for series in history.series
        if not series.benchmark.restates_time and np.isfinite(series.values).any()
    )
    history = replace(history, series=judged)
    changes = find_changes(history, evidence.hardware_changed)
    for series in judged:
        changes += _early_changes(history, series, evidence)
    return sorted(changes, key=lambda change: history.positions[change.after])


def open_regressions(changes: Sequence[Change]) -> list[Change]:
    """Those after which the series never came back. Moves of the machine shift the way back."""
    by_series = defaultdict(list)
    for change in changes:
        by_series[change.series].append(change)
    return [
        change
        for own in by_series.values()
        for position, change in enumerate(own)
        if change.worse and not change.by_machine and not _undone(change, own[position + 1 :])
    ]


def _undone(regression: Change, later: Sequence[Change]) -> bool:
    step = regression.step
    size = step.new - step.old
    noise = max(threshold_of(regression.series) * abs(step.old), _RECOVERY_SIGMAS * step.error)
    good = step.old + math.copysign(min(noise, abs(size) / 2), size)
    for change in later:
        if change.by_machine:
            good *= change.step.ratio or 1
        elif (change.step.new - good) * size <= 0:
            return True
    return False


def _early_changes(
    history: History, series: CaseHistory, evidence: EvidenceLookup
) -> Iterator[Change]:
    """A series too short for the step detector is judged by the processes behind its results."""
    measured = np.flatnonzero(np.isfinite(series.values)).tolist()
    if len(measured) >= FEWEST_RESULTS:
        return
    benchmark = series.benchmark
    compared = comparisons.Series(
        benchmark.name,
        series.params,
        benchmark.method,
        benchmark.metric or "value",
        higher_is_better=benchmark.higher_is_better,
        threshold=benchmark.threshold,
    )
    for first, second in pairwise(measured):
        old, new = float(series.values[first]), float(series.values[second])
        runs = history.runs[first], history.runs[second]
        if abs(new - old) <= threshold_of(series) * min(abs(old), abs(new)):
            continue
        # Without a longer history, nothing tells new hardware from new code.
        if evidence.hardware_changed(series, *runs):
            continue
        before, after = (evidence.record(series, run) for run in runs)
        alpha = SUITE_ALPHA / len(history.series)
        verdict = comparisons.compare(compared, before, after, alpha).verdict
        if not (before and after and verdict and verdict.kind in ("slower", "faster")):
            continue
        # Two runs differ by more than the processes of one do, so a small change needs a cause.
        least = _THRESHOLDS_WITHOUT_CAUSE * verdict.threshold * min(abs(old), abs(new))
        if causes(before, after) or abs(new - old) >= least:
            step = Step((Place(first, second),), old, new, error=0.0, confirmed=False)
            yield Change(series, step, *runs, runs, places=1, peer_ratio=None, by_machine=False)
