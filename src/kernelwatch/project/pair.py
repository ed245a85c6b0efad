"""Two builds to compare, each with its own commit's suite, and the checkout's suite beside them."""

from dataclasses import dataclass, replace
from functools import cached_property

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, Series
from kernelwatch.model.renames import Renames
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.scripts import is_stand_in
from kernelwatch.model.source import is_same_program
from kernelwatch.project.commit_config import CommitConfig
from kernelwatch.project.discovery import describe_each
from kernelwatch.project.project import Project


@dataclass(frozen=True)
class Pair:
    base: Build
    head: Build
    checkout: Build  # HEAD's code, under the checkout's suite and settings
    configs: tuple[CommitConfig, CommitConfig]
    pythons: tuple[str | None, str | None]  # as the user chose them

    @property
    def is_one_environment(self) -> bool:
        if any(self.pythons):
            return self.base.environment.python == self.head.environment.python
        before, after = (each.values.get("matrix", {}) for each in self.configs)
        return bool(before == after)

    @property
    def series(self) -> list[Series]:
        # A script that failed at BASE alone has not lost a case.
        at_base = {each: None for each in self.base.suite.series if not is_stand_in(each.benchmark)}
        return list(self.checkout.suite.series | self.head.suite.series | at_base)

    def has_kernel_in_script(self, case: Case) -> bool:
        """If so, only each commit's own script can show what the change does."""
        suites = self.base.suite, self.head.suite
        if suites[0].identity == suites[1].identity or any(each.lacks(case) for each in suites):
            return False
        return any(each.own_case(case).benchmark.holds_kernel for each in suites)

    @property
    def is_identical(self) -> bool:
        return self._can_be_alike and not self._differing

    @cached_property
    def same_program(self) -> bool:
        """Says whether the sides differ in nothing but the comments and layout of Python files."""
        revisions = [each.revision for each in self.configs]
        return self._can_be_alike and all(
            name.endswith(".py") and is_same_program(*(each.read(name) for each in revisions))
            for name in self._differing
        )

    @property
    def _can_be_alike(self) -> bool:
        return self.is_one_environment and not (self.base.tree.failure or self.head.tree.failure)

    @cached_property
    def _differing(self) -> set[str]:
        old, new = (each.measured_files(self.checkout.settings.packages) for each in self.configs)
        return {name for name, _ in old.items() ^ new.items()}

    def described(self, project: Project) -> "Pair":
        """Imports the suites, and lists their benchmarks under their current names."""
        renames = Renames(project.settings.renamed | self.configs[1].settings.renamed)

        # The setting "peers" is applied to the descriptions.
        is_alike = self.head.suite.identity == self.checkout.suite.identity
        is_alike &= self.head.settings.peers == self.checkout.settings.peers
        builds = [self.checkout, self.base, *([] if is_alike else [self.head])]
        descriptions = dict(zip(builds, describe_each(project, builds), strict=True))

        def listed(build: Build) -> Build:
            if isinstance(found := descriptions[build], NoAnswer):
                return replace(build, suite=replace(build.suite, failure=found))
            return replace(build, suite=replace(build.suite, benchmarks=renames.benchmarks(found)))

        checkout, base = listed(self.checkout), listed(self.base)
        head = replace(self.head, suite=checkout.suite) if is_alike else listed(self.head)
        pair = replace(self, base=base, head=head, checkout=checkout)
        renames.require_distinct(checkout.suite.benchmarks.values())
        if not pair.series and (failure := checkout.suite.failure or base.suite.failure):
            if base.tree.failure:
                raise UsageError(f"BASE does not build: {base.tree.failure.reason}")
            raise UsageError(f"Failed to import the benchmark suite: {failure.reason}")
        return pair
