"""The three suites of a gate: the checkout's, and each commit's own."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.gate.setups import Setup, Setups
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.case import Benchmark, Case, Series, all_series
from kernelwatch.model.messages import Failure
from kernelwatch.model.renames import Renames
from kernelwatch.model.scripts import Scripts, is_stand_in
from kernelwatch.model.subject import Subject


@dataclass(frozen=True)
class Suite:
    """Benchmarks as they appear when imported against one commit, under their current names."""

    subject: Subject
    identity: object  # equal for two suites with the same files and sweeps
    benchmarks: dict[Benchmark, Benchmark]  # each with itself under the name that it has here
    failure: Failure | None = None  # of the import, which leaves its cases unknown

    @cached_property
    def series(self) -> dict[Series, None]:
        return dict.fromkeys(all_series(self.benchmarks))

    def lacks(self, case: Case) -> bool:
        return self.failure is None and Series(case, case.benchmark) not in self.series

    def own_case(self, case: Case) -> Case:
        return Case(self.benchmarks.get(case.benchmark, case.benchmark), case.params)

    def own_series(self, series: Series) -> Series:
        """As this suite names and describes it."""
        stored_as = self.benchmarks.get(series.benchmark, series.benchmark)
        return Series(self.own_case(series.case), stored_as)


@dataclass(frozen=True)
class Suites:
    checkout: Suite  # imported against HEAD
    base: Suite
    head: Suite

    def has_kernel_in_script(self, case: Case) -> bool:
        """Only each commit's own script can then show what the change does."""
        sides = self.base, self.head
        if self.base.identity == self.head.identity or any(each.lacks(case) for each in sides):
            return False
        return any(each.own_case(case).benchmark.holds_kernel for each in sides)

    @property
    def series(self) -> list[Series]:
        # A script that failed at BASE alone has not lost a case.
        at_base = {each: None for each in self.base.series if not is_stand_in(each.benchmark)}
        return list(self.checkout.series | self.head.series | at_base)


@contextlib.contextmanager
def open_suites(
    scheduler: Scheduler, setups: Setups, base: Subject, head: Subject
) -> Iterator[Suites]:
    """Both subjects come with the checkout's suite."""
    renames = Renames(setups.checkout.settings.renamed | setups.head.settings.renamed)
    reader = _SuiteReader(scheduler, setups, renames)
    with tempfile.TemporaryDirectory(prefix="kernelwatch-suites-") as scratch:
        checkout = reader.describe(setups.checkout, head)
        base_suite = reader.own(setups.base, base, Path(scratch, "base"))
        if reader.identity(setups.head) == checkout.identity:
            head_suite = checkout
        else:
            head_suite = reader.own(setups.head, head, Path(scratch, "head"))
        suites = Suites(checkout, base_suite, head_suite)
        renames.require_distinct(checkout.benchmarks.values())
        if not suites.series and (failure := checkout.failure or suites.base.failure):
            raise UsageError(f"Failed to import the benchmark suite: {failure.reason}")
        yield suites


@dataclass(frozen=True)
class _SuiteReader:
    scheduler: Scheduler
    setups: Setups
    renames: Renames

    def identity(self, setup: Setup) -> object:
        is_checkout = setup is self.setups.checkout
        return setup.suite_id, setup.settings.full if is_checkout else self.setups.full(setup)

    def describe(self, setup: Setup, subject: Subject) -> Suite:
        found = self.scheduler.describe(subject)
        if isinstance(found, Failure):
            return Suite(subject, self.identity(setup), {}, found)
        return Suite(subject, self.identity(setup), self.renames.benchmarks(found))

    def own(self, setup: Setup, subject: Subject, folder: Path) -> Suite:
        """A commit's suite. It is exported into `folder` unless the checkout has the same files."""
        subject = replace(subject, full=self.setups.full(setup))
        if setup.suite_id == self.setups.checkout.suite_id:
            return self.describe(setup, subject)
        if setup.suite_id is not None:
            # All of the commit, since benchmarks may read files beside their folder.
            setup.revision.export(folder)
        scripts = Scripts(folder / str(setup.home), tuple(setup.settings.scripts))
        return self.describe(
            setup, replace(subject, suite=folder / str(setup.suite), scripts=scripts)
        )
