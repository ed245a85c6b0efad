"""Finds where a step lies, when noise blurs it over several commits."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernelwatch.history.provenance import NormalizedTrack
from kernelwatch.history.steps.detector import ChangePoint, Step

_SPAN_COVERAGE = 0.9
# How much likelier a step is where the machine code changed than where only the package did.
_NEW_SIGNATURE_ODDS = 100


def credible_change_points(
    steps: Mapping[NormalizedTrack, Sequence[Step]], result_count: int
) -> dict[NormalizedTrack, list[list[ChangePoint]]]:
    """Returns the credible change points of each step, the likeliest first.

    One commit often moves many cases, and noise scatters their steps over its neighbours. So a
    commit gains weight by the other cases' steps on it, beyond the number that chance explains.
    """
    cases_at = defaultdict(set)
    for track, own in steps.items():
        for step in own:
            cases_at[step.start].add(track.series.case)
    rate = sum(map(len, cases_at.values())) / max(result_count, 1)
    by_chance = rate + 4 * math.sqrt(rate)

    def credible(track: NormalizedTrack, step: Step) -> list[ChangePoint]:
        weights = {}
        for point, odds in _where_something_changed(track, step).items():
            others = len(cases_at[point.after] - {track.series.case})
            weights[point] = odds * (1 + max(others - by_chance, 0) / rate)
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)
        covered = np.cumsum([weights[point] for point in ranked])
        return ranked[: np.searchsorted(covered, _SPAN_COVERAGE * covered[-1]) + 1]

    return {track: [credible(track, step) for step in own] for track, own in steps.items()}


def span_of(points: Sequence[ChangePoint]) -> tuple[int, int]:
    return min(each.before for each in points), max(each.after for each in points)


def _where_something_changed(track: NormalizedTrack, step: Step) -> dict[ChangePoint, float]:
    """Returns the odds of each candidate at which something changed, or else those of all."""
    differences = {p: track.provenance.between(p.before, p.after) for p in step.candidates}
    possible = {
        point: point.odds * (_NEW_SIGNATURE_ODDS if each.signature else 1)
        for point, each in differences.items()
        if not each.is_nothing
        or each.hardware
        or track.gpu_ids[point.before] != track.gpu_ids[point.after]
    }
    return possible or {point: point.odds for point in step.candidates}
