"""Which build each side runs a case on: the checkout's suite or, failing that, its commit's own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kernelwatch.host.host import GpuBusy, Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.grouping import grouped
from kernelwatch.model.sample import Failure, Sample
from kernelwatch.model.tasks import Result
from kernelwatch.project.pair import Pair
from kernelwatch.report.progress import Progress
from kernelwatch.runner.observer import Observer
from kernelwatch.runner.rules import FixedRounds, StoppingRule
from kernelwatch.runner.runner import Runner
from kernelwatch.runner.samples import Samples, Tally

BASE, HEAD = 0, 1
LABELS = "BASE", "HEAD"


class Pairing(Observer):
    def __init__(self, host: Host, pair: Pair, progress: Progress) -> None:
        # Two builds of Python need different times for the same work.
        pythons = {Path(each.environment.python).resolve() for each in (pair.base, pair.head)}
        self.runner = Runner(host, observer=self, wants_pace=len(pythons) == 1)
        self._pair, self._progress = pair, progress
        self.own, checkout = (pair.base, pair.head), pair.checkout
        # The two builds of a side are one if its commit's suite is the checkout's.
        self.shared = tuple(
            own
            if own.suite.identity == checkout.suite.identity
            else replace(own, suite=checkout.suite, settings=checkout.settings)
            for own in self.own
        )
        in_order = self.shared[BASE], pair.base, self.shared[HEAD], pair.head
        self._builds = list(dict.fromkeys(in_order))
        self._on_own: tuple[set[Case], set[Case]] = set(), set()
        self._suite_is_edited = pair.base.suite.identity != pair.head.suite.identity

    def builds_of(self, case: Case) -> list[Build]:
        return [
            self.own[side] if case in self._on_own[side] else self.shared[side]
            for side in (BASE, HEAD)
        ]

    def samples(self, cases: Sequence[Case]) -> Samples:
        return replace(self.runner.samples, cases=cases, builds_of=self.builds_of)

    def tally(self, side: int, case: Case) -> Tally:
        return self.runner.samples.tally(self.builds_of(case)[side], case)

    def measure(self, cases: Sequence[Case], rule: StoppingRule, *only: int) -> Samples:
        """Measures on both sides, or `only` on one."""

        def builds_of(case: Case) -> list[Build]:
            return [self.builds_of(case)[side] for side in only or (BASE, HEAD)]

        return self.runner.measure(self._builds, cases, rule, builds_of)

    def first_round(self, cases: Sequence[Case]) -> None:
        """Gives each case a process on each side, and so finds the build that runs it there."""
        for case in cases:
            self._assign(case)
        self.measure(cases, FixedRounds(last=1))
        for side in (BASE, HEAD):
            moved = [case for case in cases if self._needs_own_suite(side, case)]
            self._on_own[side].update(moved)
            self.measure(moved, FixedRounds(last=1), side)

    def try_heads_own_suite(self, cases: Sequence[Case]) -> None:
        """The checkout's suite would hide that the change breaks its own benchmarks."""
        (base, head), tally = self.own, self.runner.samples.tally
        if head is self.shared[HEAD] or not self._suite_is_edited:
            return
        listed = [c for c in cases if not head.suite.lacks(c) and c not in self._on_own[HEAD]]
        tried = [case for case in listed if self.tally(HEAD, case).is_ok]
        self.runner.measure([head], tried, FixedRounds(last=1))
        broken = [case for case in tried if not tally(head, case).is_ok]
        at_base = [case for case in broken if not base.suite.lacks(case)]
        self.runner.measure([base], at_base, FixedRounds(last=1))
        for case in broken:
            is_new_failure = base.suite.lacks(case) and not tally(head, case).is_skipped
            if is_new_failure or tally(base, case).is_ok:
                self._on_own[HEAD].add(case)

    def has_one_suite(self, case: Case) -> bool:
        return len({build.suite.identity for build in self.builds_of(case)}) == 1

    def is_edited(self, case: Case) -> bool:
        """Says whether HEAD runs the case in another version than BASE's commit has."""
        old, new = self.own[BASE].suite, self.builds_of(case)[HEAD].suite
        versions = {suite.own_case(case).benchmark.version for suite in (old, new)}
        return self._suite_is_edited and not old.lacks(case) and len(versions) > 1

    def under_bases_suite(self, cases: Sequence[Case]) -> dict[Case, Tally]:
        """Runs HEAD's code under the benchmarks that BASE has, unless it just did."""
        base, head = self.own
        own = {case: self.builds_of(case)[HEAD] for case in cases if not base.suite.lacks(case)}
        untried = [
            case for case, build in own.items() if build.suite.identity != base.suite.identity
        ]
        crossed = replace(head, suite=base.suite, settings=base.settings)
        self.runner.measure([crossed], untried, FixedRounds(last=1))
        builds = own | dict.fromkeys(untried, crossed)
        return {case: self.runner.samples.tally(build, case) for case, build in builds.items()}

    def by_build(self, side: int, cases: Iterable[Case]) -> dict[Build, list[Case]]:
        return grouped(cases, lambda case: self.builds_of(case)[side])

    def is_newly_flaky(self, case: Case) -> bool:
        """Says whether HEAD fails now and then in a way that BASE has not."""
        base, head = self.tally(BASE, case), self.tally(HEAD, case)
        if not head.is_flaky or not (base.is_ok or base.is_skipped):
            return False
        before, after = ({each.failure_kind for each in side.failures} for side in (base, head))
        return not after <= before

    def measured(self, build: Build, case: Case, result: Result) -> None:
        self._progress.advance()
        answer, failures = result.answer, self.runner.samples.tally(build, case).failures
        if isinstance(answer, Sample) and answer.gpu_state and answer.gpu_state.other_processes:
            raise GpuBusy(answer.gpu_state.other_processes)
        if isinstance(answer, Failure) and len(failures) == 1:
            label = LABELS[build.tree is self.own[HEAD].tree]
            self._progress.say(f"  {label}: {case.name} failed: {answer.reason}")

    def _assign(self, case: Case) -> None:
        """Settles what the suites' lists of cases already tell."""
        (base, head), skip = self.own, self.runner.samples.skip
        is_removed = head.suite.lacks(case) and not (base.suite.lacks(case) or base.suite.failure)
        is_unshared = self._pair.checkout.suite.lacks(case) or self._pair.has_kernel_in_script(case)
        if is_removed or is_unshared:
            for cases in self._on_own:
                cases.add(case)
        if is_removed:
            skip(head, case, "removed from the benchmarks")
        elif is_unshared and base.suite.lacks(case):
            skip(base, case, "not in this commit")

    def _needs_own_suite(self, side: int, case: Case) -> bool:
        own, tally = self.own[side], self.tally(side, case)
        has_no_other = self.builds_of(case)[side] is own or own.suite.lacks(case)
        if has_no_other or tally.passed or case.is_peer:
            return False
        # An unedited check that passes says nothing against a stricter one that BASE passes.
        trusts_own_check = side == BASE or self._suite_is_edited
        return trusts_own_check or not (tally.last and tally.last.is_wrong)
