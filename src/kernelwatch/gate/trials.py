"""Judges apparently slower series by fresh processes, which had no part in picking them.

Dividing the suite's false-alarm rate among the suspects is then enough, however large the suite
and however often screening looked.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kernelwatch.compare.pair import Comparison
from kernelwatch.compare.verdicts import SUITE_ALPHA, judge
from kernelwatch.model.case import Series
from kernelwatch.model.metrics import process_values

# The rounds after which a trial can end, besides the last.
_LOOKS, _EARLY_LOOKS = (4, 7), (3, 5, 8)


@dataclass
class _Trial:
    looks: list[int]
    alpha: float  # of each look
    is_early: bool
    rounds: int = 0


class Trials:
    def __init__(self, compare: Callable[[Series], Comparison], most_rounds: int) -> None:
        self._compare, self._most_rounds = compare, most_rounds
        self._alpha = SUITE_ALPHA
        self._tried: set[Series] = set()
        self.open: dict[Series, _Trial] = {}
        self.convicted: set[Series] = set()

    def accuse(self, series: Iterable[Series], is_early: bool = False) -> None:
        """A series is tried once, apart from an early trial on the word of a single process."""
        if suspects := [each for each in series if each not in self._tried]:
            self._tried.update(suspects)
            self._alpha /= 2
            planned = (*(_EARLY_LOOKS if is_early else _LOOKS), self._most_rounds)
            looks = sorted({min(each, self._most_rounds) for each in planned})
            alpha = self._alpha / len(suspects) / len(looks)
            self.open |= {each: _Trial(looks, alpha, is_early) for each in suspects}

    def rounds_to_next_look(self) -> int:
        waits = (look - trial.rounds for trial in self.open.values() for look in trial.looks)
        return min((each for each in waits if each > 0), default=0)

    def review(self) -> None:
        """After each round, which must have measured all open trials."""
        for series, trial in list(self.open.items()):
            trial.rounds += 1
            if trial.rounds in trial.looks and self._is_over(series, trial):
                del self.open[series]
                if trial.is_early and series not in self.convicted:
                    self._tried.remove(series)

    def held_to(self, comparison: Comparison) -> Comparison:
        """Undecided, where all processes together and the fresh ones alone disagree."""
        agree = (comparison.status == "slower") == (comparison.series in self.convicted)
        if agree or comparison.quarantined or not comparison.verdict:
            return comparison
        return comparison.overruled("undecided")

    def _is_over(self, series: Series, trial: _Trial) -> bool:
        comparison = self._compare(series)
        if (pooled := comparison.verdict) is None or pooled.kind in ("same", "faster"):
            return True
        before, after = (
            process_values(point.record, series.metric)[-trial.rounds :]
            for point in (comparison.before, comparison.after)
            if point.record
        )
        fresh = judge(before, after, pooled.threshold, pooled.higher_is_better, trial.alpha)
        if fresh.kind == pooled.kind == "slower":
            self.convicted.add(series)
            return True
        return trial.rounds == trial.looks[-1] or (trial.is_early and not fresh.is_large)
