"""The three suites of a gate: the checkout's, and each commit's own."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.gate.setups import Setup, Setups
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.case import Benchmark, Case, Series, all_series
from kernelwatch.model.messages import Failure
from kernelwatch.model.renames import Renames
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

    @property
    def series(self) -> list[Series]:
        return list(self.checkout.series | self.head.series | self.base.series)


@contextlib.contextmanager
def open_suites(
    scheduler: Scheduler, setups: Setups, base: Subject, head: Subject
) -> Iterator[Suites]:
    """Both subjects come with the checkout's suite."""
    renames = Renames(setups.checkout.settings.renamed | setups.head.settings.renamed)

    def described(subject: Subject, identity: object, exists: bool = True) -> Suite:
        found: Sequence[Benchmark] | Failure = scheduler.describe(subject) if exists else []
        if isinstance(found, Failure):
            return Suite(subject, identity, {}, found)
        return Suite(subject, identity, renames.benchmarks(found))

    def identity_of(setup: Setup) -> object:
        return (
            setup.suite_id,
            setups.checkout.settings.full if setup is setups.checkout else setups.full(setup),
        )

    def own(setup: Setup, subject: Subject, folder: Path) -> Suite:
        identity = identity_of(setup)
        subject = replace(subject, full=setups.full(setup))
        if setup.suite_id == setups.checkout.suite_id:
            return (
                checkout
                if setup is setups.head and identity == checkout.identity
                else described(subject, identity)
            )
        if setup.suite_id is not None:
            # All of the commit, since benchmarks may read files beside their folder.
            setup.revision.export(folder)
        return described(
            replace(subject, suite=folder / str(setup.suite)), identity, setup.suite_id is not None
        )

    with tempfile.TemporaryDirectory(prefix="kernelwatch-suites-") as scratch:
        checkout = described(head, identity_of(setups.checkout), head.suite.is_dir())
        suites = Suites(
            checkout,
            base=own(setups.base, base, Path(scratch, "base")),
            head=own(setups.head, head, Path(scratch, "head")),
        )
        renames.require_distinct(checkout.benchmarks.values())
        if not suites.series and (failure := checkout.failure or suites.base.failure):
            raise UsageError(f"Failed to import the benchmark suite: {failure.reason}")
        yield suites
