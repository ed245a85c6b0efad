"""Tells a commit's steps from those of the machine, the card, the timer and chance."""

from collections.abc import Iterable, Sequence

import numpy as np

from kernelwatch.compare.intervals import is_within
from kernelwatch.compare.peers import shared_move
from kernelwatch.compare.timer_revisions import may_be_the_timers, may_shift_by_any_amount
from kernelwatch.history.change import Attribution
from kernelwatch.history.localization import span_of
from kernelwatch.history.provenance import NormalizedTrack
from kernelwatch.history.steps.detector import ChangePoint, Step
from kernelwatch.history.steps.gpu_offsets import LARGEST_GPU_OFFSET
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped

_WINDOW = 9
# With this many cards on each side, their differences are part of the series' noise.
_MANY_GPUS = 3


class Peers:
    def __init__(self, series: Iterable[NormalizedTrack]) -> None:
        peers = (each for each in series if each.series.case.is_peer)
        self._by_series = grouped(peers, lambda each: each.series)

    def moved_alike(
        self, track: NormalizedTrack, step: Step, old: slice, new: slice
    ) -> float | None:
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

        slack = max(track.threshold, 3 * step.error / step.old)
        return shared_move(track.series, step.new / step.old, slack, self._by_series, move_of)


def attribute(
    track: NormalizedTrack,
    step: Step,
    candidates: Sequence[ChangePoint],
    with_peers: bool,
    old: slice,
    new: slice,
) -> Attribution | None:
    """Returns what moved the series, or None if the commit did. The likeliest point is first."""
    provenance, here = track.provenance, (candidates[0].before, candidates[0].after)
    first, last = span_of(candidates)
    across, difference = provenance.between(first, last), provenance.between(*here)
    is_other_machine = across.hardware or across.card
    if with_peers and (is_other_machine or (across.software and across.sources is False)):
        return "machine"
    if step.ratio and _is_timer_shift(track, step.ratio, *here):
        return "timer"
    if difference.is_nothing and not provenance.code_changed(*here):
        return "machine" if difference.hardware or difference.card else "unchanged"
    is_small = step.ratio and is_within(step.ratio, LARGEST_GPU_OFFSET)
    if is_small and across.card and _on_other_gpus(track, old, new):
        return None if provenance.code_changed(first, last) else "card"
    return None


def _is_timer_shift(track: NormalizedTrack, ratio: float, before: int, after: int) -> bool:
    old, new = (track.provenance.origins[index] for index in (before, after))
    # Where the harness can move a time by any amount, nothing is left to put down to new code.
    is_any_size = may_shift_by_any_amount(old, new)
    is_possible = may_be_the_timers(track.series, old, new, ratio)
    return is_possible and (is_any_size or not track.provenance.code_changed(before, after))


def _on_other_gpus(track: NormalizedTrack, old: slice, new: slice) -> bool:
    measured = track.measured
    earlier, later = (measured[(s.start <= measured) & (measured < s.stop)] for s in (old, new))
    was, now = ([track.gpu_ids[i] for i in side] for side in (earlier[-_WINDOW:], later[:_WINDOW]))
    # Noise may put a step one result to the side of the turn.
    misplaced = min(sum(gpu in was for gpu in now), sum(gpu in now for gpu in was))
    is_apart = misplaced == 0 or (misplaced == 1 and min(len(earlier), len(later)) >= _WINDOW)
    return is_apart and min(len(set(was)), len(set(now))) < _MANY_GPUS
