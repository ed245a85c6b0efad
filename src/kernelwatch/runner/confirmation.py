"""Judges apparently changed series by fresh processes, which had no part in picking them.

Dividing the suite's false-alarm rate among the suspects is then enough, however large the suite
and however often screening looked.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from kernelwatch.compare.pair import Comparison
from kernelwatch.compare.verdicts import SUITE_ALPHA, Kind, judge
from kernelwatch.model.case import Series
from kernelwatch.model.metrics import process_values

# The rounds after which a suspect can be confirmed or cleared, besides the last.
_LOOKS, _EARLY_LOOKS = (4, 7), (3, 5, 8)


@dataclass
class _Suspect:
    looks: list[int]
    alpha: float  # of each look
    is_early: bool
    rounds: int = 0
    earlier: int = 0  # how many processes of each side had a part in picking it


class Confirmations:
    def __init__(self, most_rounds: int, kind: Kind, keeps_faded: Collection[Series] = ()) -> None:
        self._most_rounds, self._kind, self._keeps_faded = most_rounds, kind, keeps_faded
        self._alpha = SUITE_ALPHA
        self._flagged: set[Series] = set()
        self.open: dict[Series, _Suspect] = {}
        self.confirmed: set[Series] = set()
        self._unproven: dict[Series, _Suspect] = {}

    def flag(self, series: Iterable[Series], is_early: bool = False) -> None:
        """A series is flagged once, apart from an early flag on the word of a single process."""
        if suspects := [each for each in series if self.can_flag(each)]:
            self._flagged.update(suspects)
            self._alpha /= 2
            planned = (*(_EARLY_LOOKS if is_early else _LOOKS), self._most_rounds)
            looks = sorted({min(each, self._most_rounds) for each in planned})
            has_last_look = self._kind == "slower" and not is_early
            alpha = self._alpha / len(suspects) / (len(looks) + has_last_look)
            self.open |= {each: _Suspect(looks, alpha, is_early) for each in suspects}

    def can_flag(self, series: Series) -> bool:
        return series not in self._flagged

    def rounds_to_next_look(self) -> int:
        waits = (look - suspect.rounds for suspect in self.open.values() for look in suspect.looks)
        return min((each for each in waits if each > 0), default=0)

    def review(self, judged: Iterable[Comparison]) -> None:
        """Call this after each round, which must have measured all open suspects."""
        for comparison in (each for each in judged if each.series in self.open):
            series, suspect = comparison.series, self.open[comparison.series]
            suspect.rounds += 1
            # A gain that no verdict depends on is dropped as soon as it fades.
            has_faded = self._kind == "faster" and comparison.status != "faster"
            has_faded &= series not in self._keeps_faded
            is_look = suspect.rounds in suspect.looks
            if has_faded or (is_look and self._look(comparison, suspect)):
                del self.open[series]
                if series in self.confirmed:
                    continue
                if suspect.is_early:
                    self._flagged.remove(series)
                else:
                    suspect.earlier = min(map(len, _sides(comparison))) - suspect.rounds
                    self._unproven[series] = suspect

    def last_look(self, judged: Iterable[Comparison]) -> None:
        """Judges the former suspects once more, by all their processes since they were flagged."""
        for comparison in judged:
            if suspect := self._unproven.pop(comparison.series, None):
                suspect.rounds = min(map(len, _sides(comparison))) - suspect.earlier
                self._look(comparison, suspect)

    def held_to(self, comparison: Comparison) -> Comparison:
        """A series is undecided where all processes together and the fresh ones alone disagree."""
        agree = (comparison.status == self._kind) == (comparison.series in self.confirmed)
        if agree or comparison.quarantined or not comparison.verdict:
            return comparison
        return comparison.overruled("undecided")

    def _look(self, comparison: Comparison, suspect: _Suspect) -> bool:
        """Confirms the suspect if it can, and says whether its rounds are over."""
        series = comparison.series
        if (pooled := comparison.verdict) is None or not (
            pooled.is_open or pooled.kind == self._kind
        ):
            return True
        before, after = (values[-suspect.rounds :] for values in _sides(comparison))
        fresh = judge(before, after, pooled.threshold, pooled.higher_is_better, suspect.alpha)
        if fresh.kind == pooled.kind == self._kind:
            self.confirmed.add(series)
            return True
        return suspect.rounds == suspect.looks[-1] or (suspect.is_early and not fresh.is_large)


def _sides(comparison: Comparison) -> list[list[float]]:
    records = comparison.before.record, comparison.after.record
    return [process_values(each, comparison.series.metric) if each else [] for each in records]
