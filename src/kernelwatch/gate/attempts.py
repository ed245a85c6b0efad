"""Measures cases under one suite, and tries a failure again before it believes it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from kernelwatch.gate.suites import Suite
from kernelwatch.host.run import Run
from kernelwatch.host.scheduler import GpuBusy
from kernelwatch.model.case import Case
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.report.progress import Progress


class Attempts:
    def __init__(
        self,
        label: str,
        suite: Suite,
        start: Callable[[], Run],
        patience: Callable[[Case], int],
        progress: Progress,
    ) -> None:
        """`patience` gives the failures in a row after which a case counts as failing."""
        self.suite = suite
        self.records: dict[CaseKey, Record] = {}  # of the processes that did not fail, if it can
        self.failures: defaultdict[Case, list[Record]] = defaultdict(list)
        self.successes: Counter[Case] = Counter()
        self._label, self._start, self._patience, self._progress = label, start, patience, progress
        self._in_a_row: Counter[Case] = Counter()

    def measure(self, cases: Iterable[Case]) -> None:
        """Adds one fresh process to each case's record, taking the cases one by one."""
        for case in self._round(cases):
            while self._round([case]):
                pass

    def is_ok(self, case: Case) -> bool:
        return case.key in self.records and self.records[case.key].status == "ok"

    def take_signature(self, case: Case) -> None:
        """From the run, once that has inspected the case and perhaps timed it again."""
        self.records[case.key] = self.run.records[self.suite.own_case(case).key]

    @cached_property
    def run(self) -> Run:
        return self._start()

    def _round(self, cases: Iterable[Case]) -> list[Case]:
        """Returns the cases that failed."""
        asked: list[Case] = []

        def due() -> Iterator[Case]:
            for case in cases:
                if self._in_a_row[case] < self._patience(case):
                    asked.append(case)
                    self.run.forget_failure(self.suite.own_case(case))
                    yield self.suite.own_case(case)

        failed = []
        for record in (each.record for each in self.run.round(due())):
            case = asked[-1]
            self.records[case.key] = record
            self._progress.advance()
            if record.status == "failed":
                failed.append(case)
                self.failures[case].append(record)
                self._in_a_row[case] += 1
                if len(self.failures[case]) == 1:
                    self._progress.say(f"  {self._label}: {case.name} failed: {record.reason}")
            elif record.status == "ok":
                self.successes[case] += 1
                self._in_a_row[case] = 0
                if record.gpu_states and (others := record.gpu_states[-1].other_processes):
                    raise GpuBusy(others)
        return failed
