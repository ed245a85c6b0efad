"""Decides which cases to measure next, and when a verdict stands.

Screening measures both commits until each case is decided or the rounds run out. Whatever looks
slower is then measured again, and only those fresh processes can convict it. They had no part in
picking the suspects, so dividing the suite's false-alarm rate among the suspects is enough,
however large the suite and however often screening looked.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from kernelwatch.judge.pair import Comparison
from kernelwatch.judge.verdicts import SUITE_ALPHA, judge
from kernelwatch.model.case import Case, Series, cases_of
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.model.units import counted
from kernelwatch.report.progress import Progress

_FEWEST_ROUNDS = 3
# A case that would leave the gate without a verdict gets this many times the rounds.
_OVERTIME = 3
_CONTROLS = 4
_GOLDEN_RATIO = 0.618034
_SIDE_METRIC_MULTIPLE = 1.5


class Side(Protocol):
    """One commit."""

    @property
    def records(self) -> Mapping[CaseKey, Record]: ...

    def measure(self, cases: Iterable[Case]) -> None:
        """Adds one fresh process to each case's record, taking the cases one by one."""


class Rounds:
    def __init__(
        self,
        base: Side,
        head: Side,
        series: Sequence[Series],
        compare: Callable[[Series, Record | None, Record | None], Comparison],
        most_rounds: int,
        progress: Progress,
    ) -> None:
        """The peers among `series` are candidates for the few controls."""
        self._base, self._head = base, head
        self._own = [each for each in series if not each.case.is_peer]
        self._peers = [each for each in series if each.case.is_peer]
        self._compare_records, self._most_rounds = compare, most_rounds
        self._controls: list[Case] = []
        self._progress = progress
        self.count = 0

    def first(self) -> None:
        """The round that shows which cases each side can run."""
        self._announce(cases_of(self._own), "", _FEWEST_ROUNDS)
        self._base.measure(self._own_then_controls())
        self._head.measure(cases_of(self._own) + self._controls)

    def so_far(self) -> list[Comparison]:
        sides = self._base, self._head
        begun = [s for s in self._own if all(s.case.key in side.records for side in sides)]
        return list(map(self._compare, begun))

    def finish(self) -> list[Comparison]:
        self._screen()
        convicted: set[Series] = set()
        tried: set[Series] = set()
        alpha = SUITE_ALPHA
        overtime = (_OVERTIME - 1) * self._most_rounds
        while True:
            # Measuring for one metric adds values to the case's others, which can raise suspects.
            slower = [
                c.series for c in self._judged() if c.status == "slower" and not c.quarantined
            ]
            if suspects := [series for series in slower if series not in tried]:
                tried.update(suspects)
                alpha /= 2
                convicted |= self._confirm(suspects, alpha)
                continue
            comparisons = [_held_to(convicted, each) for each in self._judged()]
            blocking = cases_of(each.series for each in comparisons if each.blocks)
            if not blocking or not overtime:
                peers = [self._compare(each) for each in self._peers if each.case in self._controls]
                return comparisons + peers
            self._round(blocking, [], "undecided ")
            overtime -= 1

    def _screen(self) -> None:
        while self.count < _FEWEST_ROUNDS:
            # Also what only one side can run: it may yet turn out to fail now and then.
            if all(record.status == "skipped" for record in self._head.records.values()):
                break
            self._round(cases_of(self._own), self._controls, "", _FEWEST_ROUNDS - self.count)
        while self.count < self._most_rounds:
            judged = self._judged()
            suspects = {each.series.case for each in judged if each.status == "slower"}
            undecided = cases_of(each.series for each in judged if _deserves_more(each))
            if not (cases := [case for case in undecided if case not in suspects]):
                break
            self._round(cases, [], "undecided ")

    def _own_then_controls(self) -> Iterator[Case]:
        """Picks the controls on the way: only measuring shows which peers this machine has."""
        yield from cases_of(self._own)
        shapes = {
            (each.case.benchmark, each.case.shape) for each in self._own if self._is_ok(each.case)
        }
        candidates = cases_of(
            each for each in self._peers if (each.case.benchmark, each.case.shape) in shapes
        )
        # Spread over providers and sizes alike, which an even stride through a product is not.
        for index in sorted(range(len(candidates)), key=lambda index: index * _GOLDEN_RATIO % 1):
            if len(self._controls) == _CONTROLS:
                return
            yield candidates[index]
            if self._is_ok(candidates[index]):
                self._controls.append(candidates[index])

    def _confirm(self, suspects: list[Series], alpha: float) -> set[Series]:
        looks = sorted(
            {min(n, self._most_rounds) for n in (_FEWEST_ROUNDS + 1, 7, self._most_rounds)}
        )
        alpha /= len(suspects) * len(looks)
        convicted, suspects = set(), list(suspects)
        for fresh in range(1, looks[-1] + 1):
            to_next_look = min(look for look in looks if look >= fresh) - fresh + 1
            self._round(cases_of(suspects), self._controls, "suspected ", to_next_look)
            if fresh not in looks:
                continue
            for series in list(suspects):
                pooled = self._compare(series).verdict
                if pooled is None or pooled.kind in ("same", "faster"):
                    suspects.remove(series)
                    continue
                before, after = (
                    process_values(side.records[series.case.key], series.metric)[-fresh:]
                    for side in (self._base, self._head)
                )
                verdict = judge(before, after, pooled.threshold, pooled.higher_is_better, alpha)
                if verdict.kind == pooled.kind == "slower":
                    convicted.add(series)
                    suspects.remove(series)
            if not suspects:
                break
        return convicted

    def _round(
        self, cases: list[Case], controls: list[Case], adjective: str, planned: int = 1
    ) -> None:
        """`planned` is how many such rounds are sure to come, this one included."""
        cases = [case for case in cases if self._head.records[case.key].status != "skipped"]
        self._announce(cases, adjective, planned, len(controls))
        # Base, head, head, base, ...: a steady drift then weighs on both alike.
        for side in (self._base, self._head)[:: 1 if self.count % 2 else -1]:
            side.measure(cases + controls)

    def _announce(self, cases: list[Case], adjective: str, planned: int, controls: int = 0) -> None:
        self.count += 1
        stage = f"Round {self.count}: {counted(len(cases), f'{adjective}case')}"
        self._progress.expect(2 * planned * (len(cases) + controls), stage)

    def _is_ok(self, case: Case) -> bool:
        return case.key in self._base.records and self._base.records[case.key].status == "ok"

    def _judged(self) -> list[Comparison]:
        return [self._compare(series) for series in self._own]

    def _compare(self, series: Series) -> Comparison:
        before, after = (side.records.get(series.case.key) for side in (self._base, self._head))
        comparison = self._compare_records(series, before, after)
        if comparison.verdict and before and after and min(before.processes, after.processes) < 2:
            return comparison.overruled("undecided")
        return comparison


def _held_to(convicted: set[Series], comparison: Comparison) -> Comparison:
    """Undecided, where all processes together and the fresh ones alone disagree."""
    agree = (comparison.status == "slower") == (comparison.series in convicted)
    if agree or comparison.quarantined or not comparison.verdict:
        return comparison
    return comparison.overruled("undecided")


def _deserves_more(comparison: Comparison) -> bool:
    verdict = comparison.verdict
    if verdict is None or verdict.kind != "undecided" or comparison.quarantined:
        return False
    # Host time is noisy: telling "same" from "slightly off" would double the gate's time.
    is_side_metric = comparison.series.metric != "value"
    return not is_side_metric or verdict.cost.high >= 1 + _SIDE_METRIC_MULTIPLE * verdict.threshold
