"""Applies the gate's verdicts on pairs of commits to a history."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kernelwatch.history.change import Change
from kernelwatch.history.provenance import NormalizedTrack
from kernelwatch.history.steps.detector import ChangePoint, Step
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.renames import Renames
from kernelwatch.store.history import History
from kernelwatch.store.rechecks import Recheck

# The detector sets a level this short aside as a spike.
_LONGEST_SPIKE = 2
_RAN = "same", "faster", "slower"
_REFUTING = {"failure": _RAN, "output": (*_RAN, "undecided")}
_PROOFS = {"failure": "failing", "output": "differs"}


class Rechecks:
    def __init__(
        self,
        history: History,
        rechecks: Iterable[Recheck],
        order: Mapping[str, int],
        renames: Renames,
    ) -> None:
        """`order` has the commits of the history's branch, measured or not."""
        self._order = order
        self._positions = [order[result.commit] for result in history.results]
        own = [
            each
            for each in sorted(rechecks, key=lambda each: each.checked_at)
            if each.environment == history.environment and {each.before, each.after} <= order.keys()
        ]
        self._by_series = grouped(own, lambda each: (renames.current(each.benchmark), each.params))

    def jumps(self, track: NormalizedTrack) -> list[Step]:
        """A slowdown that the gate proved stays in the history, however soon it was undone."""
        own = self._of(track.series, track.stored.versions[0])
        proven = [each for each in own if each.shows("slower")]
        measured, values = track.measured.tolist() if proven else [], track.values
        positions = [self._positions[index] for index in measured]
        jumps = {}
        for recheck in proven:
            at = sum(position <= self._order[recheck.before] for position in positions)
            if not 0 < at < len(measured) or positions[at] < self._order[recheck.after]:
                continue
            old, new = values[measured[at - 1 : at + 1]].tolist()
            if (new < old) != track.series.benchmark.higher_is_better:
                continue
            point = ChangePoint(*measured[at - 1 : at + 1])
            jumps[at] = Step((point,), old, new, 0.0, confirmed=False)
            for end in range(at + 1, min(at + 1 + _LONGEST_SPIKE, len(measured))):
                if abs((later := float(values[measured[end]])) - old) < abs(new - old) / 2:
                    point = ChangePoint(*measured[end - 1 : end + 1])
                    jumps[end] = Step((point,), new, later, 0.0, confirmed=True)
                    break
        return list(jumps.values())

    def applied(self, change: Change) -> list[Change]:
        """Returns a change for each culprit that was found within it, oldest first."""
        own = self._of(change.series, change.versions[0])
        if change.kind == "output":
            # The gate that wrote format 1 compared no outputs.
            own = [each for each in own if each.version is not None]
        if not own or change.kind == "drift":
            return [change]
        first, last = (self._order[result.commit] for result in change.span)
        within = tuple(
            e for e in own if first <= self._order[e.before] < self._order[e.after] <= last
        )
        proving = _PROOFS.get(change.kind, "slower" if change.worse else "faster")
        proofs = self._narrowest([each for each in _latest(within) if each.shows(proving)])
        parts = zip(proofs, _shares(change.step, proofs), strict=True)
        change = replace(change, rechecks=within)
        return [replace(change, step=s, proof=proof, excuse=None) for proof, s in parts] or [change]

    def _of(self, series: Series, version: str | None) -> list[Recheck]:
        return [each for each in self._by_series.get(series.key, ()) if each.counts_for(version)]

    def _narrowest(self, proofs: Sequence[Recheck]) -> list[Recheck]:
        """Keeps those that do not overlap a narrower one, in the order of their commits."""
        spans = {range(self._order[e.before], self._order[e.after]): e for e in reversed(proofs)}
        kept: list[range] = []
        for span in sorted(spans, key=len):
            if all(span.stop <= other.start or other.stop <= span.start for other in kept):
                kept.append(span)
        return [spans[span] for span in sorted(kept, key=lambda span: span.start)]


def _shares(step: Step, proofs: Sequence[Recheck]) -> list[Step]:
    """The first culprit starts at the old level, and the last ends at the new one."""
    ratios = [each.ratio for each in proofs if each.ratio]
    if not 1 < len(proofs) == len(ratios) or not step.ratio:
        return [step] * len(proofs)
    ends = [step.new / math.prod(ratios[at + 1 :]) for at in range(len(ratios))]
    ends[0] = step.old * ratios[0]
    return [replace(step, old=end / r, new=end) for end, r in zip(ends, ratios, strict=True)]


def is_refuted(change: Change) -> bool:
    """Tells whether the gate measured the change's whole range, and did not find it."""
    ends = change.span if change.step.confirmed else (change.before, change.after)
    refuting = _REFUTING.get(change.kind, ("same", "faster" if change.worse else "slower"))
    return change.proof is None and any(
        (each.before, each.after) == (ends[0].commit, ends[1].commit) and each.verdict in refuting
        for each in _latest(change.rechecks)
    )


def _latest(oldest_first: Iterable[Recheck]) -> list[Recheck]:
    return list({(each.before, each.after): each for each in oldest_first}.values())
