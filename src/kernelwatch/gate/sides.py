"""Which suite each side runs a case under, and what it made of the case."""

import contextlib
import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kernelwatch.gate.attempts import Attempts
from kernelwatch.gate.suites import Suite, Suites
from kernelwatch.host.run import Run
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.host.side_by_side import rehearsed, sign_side_by_side
from kernelwatch.model.case import Case
from kernelwatch.model.messages import Failure
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.model.units import counted
from kernelwatch.report.progress import Progress

REMOVED = "removed from the benchmarks"
_TRIES = 3


class MeasuredSide:
    """Runs a case under the checkout's suite or, failing that, under its commit's own."""

    def __init__(self, shared: Attempts, own: Attempts, trusts_own_check: bool) -> None:
        """The two are one if the commit's suite is the checkout's."""
        self.shared, self.own = shared, own
        self._trusts_own_check = trusts_own_check
        self._moved: set[Case] = set()
        self._settled: dict[CaseKey, Record] = {}
        self._own_records: dict[CaseKey, Record] = {}
        self.records = ChainMap(self._settled, self._own_records, shared.records)

    def attempts(self, case: Case) -> Attempts:
        return self.own if case in self._moved else self.shared

    def move(self, case: Case) -> None:
        """From now on, the case runs under the commit's own suite."""
        self._moved.add(case)

    def settle(self, case: Case, record: Record) -> None:
        """The case is not run any more."""
        self._settled[case.key] = record

    def is_settled(self, case: Case) -> bool:
        return case.key in self._settled

    def can_be_signed(self, case: Case) -> bool:
        attempts = self.attempts(case)
        has_run = not self.is_settled(case) and attempts.is_ok(case)
        return has_run and attempts.run.can_inspect(attempts.suite.own_case(case))

    def take_signature(self, case: Case) -> None:
        self.attempts(case).take_signature(case)
        if case.key in self._own_records:
            self._own_records[case.key] = self.own.records[case.key]

    def is_flaky(self, case: Case) -> bool:
        attempts = self.attempts(case)
        return attempts.is_ok(case) and bool(attempts.failures[case])

    def failure_kinds(self, case: Case) -> set[str]:
        return {each.failure_kind for each in self.attempts(case).failures[case]}

    def measure(self, cases: Iterable[Case]) -> None:
        asked = []

        def shared_cases() -> Iterator[Case]:
            for case in cases:
                if case.key not in self._settled:
                    asked.append(case)
                    if self.attempts(case) is self.shared:
                        yield case

        self.shared.measure(shared_cases())
        if self.own is self.shared:
            return
        self._moved.update(filter(self._needs_own_suite, asked))
        if moved := [case for case in asked if case in self._moved]:
            self.own.measure(moved)
            self._own_records.update({case.key: self.own.records[case.key] for case in moved})

    def _needs_own_suite(self, case: Case) -> bool:
        record = self.shared.records.get(case.key)
        if record is None or self.shared.successes[case] or case.is_peer:
            return False
        return not self.own.suite.lacks(case) and (self._trusts_own_check or not record.is_wrong)


class Sides:
    def __init__(
        self, scheduler: Scheduler, suites: Suites, most_tries: int, progress: Progress
    ) -> None:
        self._scheduler, self._suites, self._progress = scheduler, suites, progress
        self._most_tries = most_tries
        self._suite_is_edited = suites.base.identity != suites.head.identity
        self.base = self._side("BASE", suites.base, trusts_own_check=True)
        # An unedited check that passes says nothing against a stricter one that BASE passes.
        self.head = self._side("HEAD", suites.head, self._suite_is_edited, follows=self.base)

    def assign(self, cases: Sequence[Case]) -> None:
        """Settles what the suites' lists of cases already tell."""
        suites = self._suites
        for case in cases:
            is_removed = suites.head.lacks(case) and not suites.base.lacks(case)
            if is_removed and suites.base.failure is None:
                self.head.settle(case, Failure(REMOVED, absent=True).record(case))
                self.base.move(case)
            elif suites.checkout.lacks(case) or suites.has_kernel_in_script(case):
                self.head.move(case)
                self.base.move(case)
                if suites.base.lacks(case):
                    self.base.settle(case, Failure("not in this commit", absent=True).record(case))

    def try_heads_own_suite(self, cases: Sequence[Case]) -> None:
        """The checkout's suite would hide that the change breaks its own benchmarks."""
        base, head = self.base, self.head
        if head.own is head.shared or not self._suite_is_edited:
            return
        listed = [
            c for c in cases if not head.own.suite.lacks(c) and head.attempts(c) is head.shared
        ]
        head.own.measure(case for case in listed if head.shared.is_ok(case))
        broken = [c for c in listed if c.key in head.own.records and not head.own.is_ok(c)]
        base.own.measure(case for case in broken if not base.own.suite.lacks(case))
        for case in broken:
            record = head.own.records[case.key]
            if base.own.is_ok(case) or (base.own.suite.lacks(case) and record.status == "failed"):
                head.settle(case, record)

    def rehearsed(self, case: Case) -> contextlib.AbstractContextManager[object]:
        sides = self.base, self.head
        # A side that may fall back on its own suite would find the other's ranks on its GPU.
        if any(side.own is not side.shared or side.is_settled(case) for side in sides):
            return contextlib.nullcontext()
        return rehearsed({side.own.run: side.own.suite.own_case(case) for side in sides})

    def sign(self, cases: Iterable[Case], with_times: bool = False) -> None:
        """Takes the signatures of the cases that both sides can run on a GPU."""
        sides = self.base, self.head
        cases = [case for case in cases if all(side.can_be_signed(case) for side in sides)]
        if not cases:
            return
        what = "Timing the launches of" if with_times else "Reading the machine code of"
        self._progress.expect(0, f"{what} {counted(len(cases), 'case')}")
        work = defaultdict(list)
        for side, case in itertools.product(sides, cases):
            attempts = side.attempts(case)
            work[attempts.run].append(attempts.suite.own_case(case))
        sign_side_by_side(work, with_times)
        for side, case in itertools.product(sides, cases):
            side.take_signature(case)
        self._use_one_timer(cases)

    def _use_one_timer(self, cases: Sequence[Case]) -> None:
        """Timers differ by microseconds, so if one side needs `cupti`, the other gets it too."""
        for side, other in itertools.permutations((self.base, self.head)):
            due = [
                case
                for case in cases
                if other.records[case.key].method == "cupti"
                and side.records[case.key].method in ("graph", "events")
            ]
            for attempts, group in itertools.groupby(due, side.attempts):
                attempts.run.time_on_all_streams(list(map(attempts.suite.own_case, group)))
            for case in due:
                side.take_signature(case)

    def is_newly_flaky(self, case: Case) -> bool:
        """Whether HEAD fails now and then in a way that BASE has not."""
        if not self.head.is_flaky(case) or self.base.records[case.key].status == "failed":
            return False
        return not self.head.failure_kinds(case) <= self.base.failure_kinds(case)

    def _side(
        self, label: str, own: Suite, trusts_own_check: bool, follows: MeasuredSide | None = None
    ) -> MeasuredSide:
        def attempts(suite: Suite) -> Attempts:
            def start() -> Run:
                run = self._scheduler.start(suite.subject)
                run.wants_every_limit = False
                if follows is not None:
                    # Another number of instances would shift its times alike in every process.
                    run.follow(follows.records)
                return run

            return Attempts(label, suite, start, self._patience, self._progress)

        checkout, mine = self._suites.checkout, attempts(own)
        if own.identity == checkout.identity:
            return MeasuredSide(mine, mine, trusts_own_check)
        subject = replace(
            checkout.subject, commit=own.subject.commit, environment=own.subject.environment
        )
        return MeasuredSide(attempts(replace(checkout, subject=subject)), mine, trusts_own_check)

    def _patience(self, case: Case) -> int:
        """A case that is known to come and go can fail several times in a row by chance."""
        if case.is_peer:
            return 1
        attempts = (side.attempts(case) for side in (self.base, self.head))
        is_flaky = any(each.successes[case] and each.failures[case] for each in attempts)
        return max(self._most_tries, _TRIES) if is_flaky else _TRIES
