"""Decides which cases to measure next, and when a verdict stands.

Screening measures both commits until each case is decided or the rounds run out. One round can
decide a case whose machine code is unchanged. Whatever looks slower goes on trial, in the same
rounds as the screening of the others.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Protocol

from kernelwatch.compare.agreement import is_a_shorter_tail, ran_the_same_code
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.trials import Trials
from kernelwatch.model.case import Case, Series, by_world_size, cases_of
from kernelwatch.model.record import DEVICE_TIMERS, CaseKey, Record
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
        rehearsed: Callable[[Case], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """The peers among `series` are candidates for the few controls.

        Within `rehearsed`, both sides have their ranks ready for that case.
        """
        self._rehearsed = rehearsed
        self._base, self._head = base, head
        self._own = [each for each in series if not each.case.is_peer]
        self._cases = by_world_size(cases_of(self._own))
        self._peers = [each for each in series if each.case.is_peer]
        self._compare_records, self._most_rounds = compare, most_rounds
        self._trials = Trials(self._compare, most_rounds)
        self._progress = progress
        self._controls: list[Case] | None = None  # until a round first needs them
        self.count = 0

    def first(self) -> None:
        """The round that shows which cases each side can run."""
        self._announce(self._cases, "", planned=1)
        self._measure(self._cases, with_controls=False)

    def so_far(self) -> list[Comparison]:
        sides = self._base, self._head
        begun = [s for s in self._own if all(s.case.key in side.records for side in sides)]
        return list(map(self._compare, begun))

    def finish(self) -> list[Comparison]:
        trials, overtime = self._trials, (_OVERTIME - 1) * self._most_rounds
        trials.accuse(filter(self._is_obvious, self._own), is_early=True)
        while True:
            judged = list(map(self._compare, self._own))
            screened = self._to_screen(judged)
            if self.count == _FEWEST_ROUNDS or not (screened or trials.open):
                # Measuring for one metric adds values to a case's others, and can raise suspects.
                trials.accuse(c.series for c in judged if _looks_slower(c))
            if screened or trials.open:
                self._round(screened)
                continue
            comparisons = list(map(trials.held_to, judged))
            blocking = cases_of(each.series for each in comparisons if each.blocks)
            if not blocking or not overtime:
                controls = (each for each in self._peers if each.case in (self._controls or ()))
                return comparisons + list(map(self._compare, controls))
            self._round(blocking)
            overtime -= 1

    def _is_obvious(self, series: Series) -> bool:
        """Device times are steady enough for one process a side to raise a suspect."""
        comparison = self._compare_records(series, *self._records(series.case))
        records = comparison.before.record, comparison.after.record
        is_steady = all(r and r.signature and r.method in DEVICE_TIMERS for r in records)
        return is_steady and series.metric == "value" and _looks_slower(comparison)

    def _to_screen(self, judged: Sequence[Comparison]) -> list[Case]:
        if self.count < _FEWEST_ROUNDS:
            # Also what only one side can run: it may yet turn out to fail now and then.
            cases = cases_of(each.series for each in judged if not _is_settled_early(each))
            return [case for case in cases if self._head.records[case.key].status != "skipped"]
        if self.count >= self._most_rounds:
            return []
        suspects = {each.series.case for each in judged if each.status == "slower"}
        undecided = cases_of(each.series for each in judged if _deserves_more(each))
        return [case for case in undecided if case not in suspects]

    def _round(self, undecided: list[Case]) -> None:
        suspects = cases_of(self._trials.open)
        due = {*undecided, *suspects}
        cases = [case for case in self._cases if case in due]
        planned = max(_FEWEST_ROUNDS - self.count, self._trials.rounds_to_next_look(), 1)
        adjective = "undecided " * (self.count >= _FEWEST_ROUNDS)
        # A peer can take longer to load than all else in a round, so it needs a reason to run.
        with_controls = any(not self._is_known_to_differ(case) for case in suspects) or (
            self.count < _FEWEST_ROUNDS
            and not any(r.signature for r in self._head.records.values())
        )
        self._announce(cases, "suspected " if due <= {*suspects} else adjective, planned)
        self._measure(cases, with_controls)
        self._trials.review()

    def _measure(self, cases: list[Case], with_controls: bool) -> None:
        # Base, head, head, base, ...: a steady drift then weighs on both alike.
        sides = (self._base, self._head)[:: 1 if self.count % 2 else -1]
        for _, group in itertools.groupby(cases, lambda case: case.world_size):
            if (alike := list(group))[0].world_size:
                with self._rehearsed(alike[0]):
                    for side in sides:
                        side.measure(alike)
        plain = [case for case in cases if not case.world_size]
        for side in sides:
            side.measure(itertools.chain(plain, self._controls_on(side) if with_controls else ()))

    def _controls_on(self, side: Side) -> Iterator[Case]:
        """Picks them on the way: only measuring shows which peers this machine has."""
        if self._controls is not None:
            yield from self._controls
            return
        self._controls = []
        shapes = {(case.benchmark, case.shape) for case in self._cases if _is_ok(case, self._base)}
        candidates = cases_of(
            each for each in self._peers if (each.case.benchmark, each.case.shape) in shapes
        )
        # Spread over providers and sizes alike, which an even stride through a product is not.
        for index in sorted(range(len(candidates)), key=lambda index: index * _GOLDEN_RATIO % 1):
            if len(self._controls) == _CONTROLS:
                return
            yield candidates[index]
            if _is_ok(candidates[index], side):
                self._controls.append(candidates[index])

    def _is_known_to_differ(self, case: Case) -> bool:
        old, new = (record and record.signature for record in self._records(case))
        return bool(old and new and old != new)

    def _announce(self, cases: list[Case], adjective: str, planned: int) -> None:
        """`planned` is how many such rounds are expected, this one included."""
        self.count += 1
        stage = f"Round {self.count}: {counted(len(cases), f'{adjective}case')}"
        self._progress.expect(2 * planned * len(cases), stage)

    def _records(self, case: Case) -> tuple[Record | None, Record | None]:
        return self._base.records.get(case.key), self._head.records.get(case.key)

    def _compare(self, series: Series) -> Comparison:
        before, after = self._records(series.case)
        comparison = self._compare_records(series, before, after)
        if not (before and after and comparison.verdict) or comparison.verdict.is_settled:
            return comparison
        if min(before.processes, after.processes) < 2:
            comparison = comparison.overruled("undecided")
        verdict = comparison.verdict
        if verdict and ran_the_same_code(before, after) and is_a_shorter_tail(series, verdict):
            return replace(comparison, verdict=replace(verdict, is_settled=True))
        return comparison


def _is_ok(case: Case, side: Side) -> bool:
    return case.key in side.records and side.records[case.key].status == "ok"


def _looks_slower(comparison: Comparison) -> bool:
    return comparison.status == "slower" and not comparison.quarantined


def _is_settled_early(comparison: Comparison) -> bool:
    same_code = ran_the_same_code(comparison.before.record, comparison.after.record)
    is_settled = comparison.verdict is not None and comparison.verdict.is_settled
    return same_code and (is_settled or comparison.status in ("same", "skipped"))


def _deserves_more(comparison: Comparison) -> bool:
    verdict = comparison.verdict
    if (
        verdict is None
        or verdict.kind != "undecided"
        or verdict.is_settled
        or comparison.quarantined
    ):
        return False
    # Host time is noisy: telling "same" from "slightly off" would double the gate's time.
    is_side_metric = comparison.series.metric != "value"
    return not is_side_metric or verdict.cost.high >= 1 + _SIDE_METRIC_MULTIPLE * verdict.threshold
