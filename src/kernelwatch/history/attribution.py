"""Tells a commit's steps from those of the machine, the card, the timer and chance."""

from collections.abc import Iterable, Sequence

import numpy as np

from kernelwatch.compare.intervals import is_within
from kernelwatch.compare.peers import shared_move
from kernelwatch.compare.timer_revisions import may_be_the_timers, timer_was_replaced
from kernelwatch.history.change import Excuse
from kernelwatch.history.grouping import grouped
from kernelwatch.history.normalized import Evened
from kernelwatch.history.steps.cards import LARGEST_DIFFERENCE
from kernelwatch.history.steps.detector import Place, Step
from kernelwatch.model.case import Series

_WINDOW = 9
# With this many cards on each side, their differences are part of the series' noise.
_MANY_CARDS = 3


class Peers:
    def __init__(self, series: Iterable[Evened]) -> None:
        peers = (each for each in series if each.series.case.is_peer)
        self._by_series = grouped(peers, lambda each: each.series)

    def moved_alike(self, evened: Evened, step: Step, old: slice, new: slice) -> float | None:
        """Returns how the peers moved from `old` to `new`, if that accounts for the step."""
        if step.old <= 0 or step.new <= 0:
            return None

        def move_of(peer: Series) -> float | None:
            for each in self._by_series[peer]:
                was, now = each.values[old], each.values[new]
                was, now = was[was > 0][-_WINDOW:], now[now > 0][:_WINDOW]
                if len(was) and len(now):
                    return float(np.median(now) / np.median(was))
            return None

        slack = max(evened.threshold, 3 * step.error / step.old)
        return shared_move(evened.series, step.new / step.old, slack, self._by_series, move_of)


def excuse_for(
    evened: Evened, step: Step, places: Sequence[Place], with_peers: bool, old: slice, new: slice
) -> Excuse | None:
    """Returns what moved the series, or None if the commit did. The likeliest point is first."""
    background, here = evened.background, (places[0].before, places[0].after)
    first, last = min(each.before for each in places), max(each.after for each in places)
    across, difference = background.between(first, last), background.between(*here)
    is_other_machine = across.hardware or across.card
    if with_peers and (is_other_machine or (across.software and across.sources is False)):
        return "machine"
    if step.ratio and _is_the_timers(evened, step.ratio, *here):
        return "timer"
    if difference.is_nothing and not background.code_changed(*here):
        return "machine" if difference.hardware or difference.card else "unchanged"
    is_small = step.ratio and is_within(step.ratio, LARGEST_DIFFERENCE)
    if is_small and across.card and _on_other_cards(evened, old, new):
        return None if background.code_changed(first, last) else "card"
    return None


def _is_the_timers(evened: Evened, ratio: float, before: int, after: int) -> bool:
    old, new = (evened.background.origins[index] for index in (before, after))
    is_possible = may_be_the_timers(evened.series, old, new, ratio)
    # The old timer did not see all launches either.
    is_replaced = timer_was_replaced(old, new)
    return is_possible and (is_replaced or not evened.background.code_changed(before, after))


def _on_other_cards(evened: Evened, old: slice, new: slice) -> bool:
    measured = evened.measured
    earlier, later = (measured[(s.start <= measured) & (measured < s.stop)] for s in (old, new))
    was, now = (
        {evened.cards[index] for index in side} for side in (earlier[-_WINDOW:], later[:_WINDOW])
    )
    # Noise may put a step one result to the side of the turn.
    stragglers = sum(evened.cards[i] in was for i in later[:_WINDOW])
    stragglers = min(stragglers, sum(evened.cards[i] in now for i in earlier[-_WINDOW:]))
    is_apart = stragglers == 0 or (stragglers == 1 and min(len(earlier), len(later)) >= _WINDOW)
    return is_apart and min(len(was), len(now)) < _MANY_CARDS
