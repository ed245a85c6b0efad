"""Finds where a step lies, when noise blurs it over several commits."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernelwatch.history.normalized import Evened
from kernelwatch.history.steps.detector import Place, Step

_SPAN_COVERAGE = 0.9
# How much likelier a step is where the machine code changed than where only the package did.
_NEW_SIGNATURE_ODDS = 100


def credible_places(
    steps: Mapping[Evened, Sequence[Step]], result_count: int
) -> dict[Evened, list[list[Place]]]:
    """Returns the credible change points of each step, the likeliest first.

    One commit often moves many cases, and noise scatters their steps over its neighbours. So a
    commit gains weight by the other cases' steps on it, beyond the number that chance explains.
    """
    cases_at = defaultdict(set)
    for evened, own in steps.items():
        for step in own:
            cases_at[step.start].add(evened.series.case)
    rate = sum(map(len, cases_at.values())) / max(result_count, 1)
    by_chance = rate + 4 * math.sqrt(rate)

    def credible(evened: Evened, step: Step) -> list[Place]:
        weights = {}
        for place, odds in _where_something_changed(evened, step).items():
            others = len(cases_at[place.after] - {evened.series.case})
            weights[place] = odds * (1 + max(others - by_chance, 0) / rate)
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)
        covered = np.cumsum([weights[place] for place in ranked])
        return ranked[: np.searchsorted(covered, _SPAN_COVERAGE * covered[-1]) + 1]

    return {evened: [credible(evened, step) for step in own] for evened, own in steps.items()}


def _where_something_changed(evened: Evened, step: Step) -> dict[Place, float]:
    """Returns the odds of each candidate at which something changed, or else those of all."""
    differences = {p: evened.background.between(p.before, p.after) for p in step.places}
    possible = {
        place: place.odds * (_NEW_SIGNATURE_ODDS if each.signature else 1)
        for place, each in differences.items()
        if not each.is_nothing
        or each.hardware
        or evened.cards[place.before] != evened.cards[place.after]
    }
    return possible or {place: place.odds for place in step.places}
