"""Builds any two commits of a range as a pair, in environments that are made once."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Build, Environment, Suite, Tree
from kernelwatch.model.scripts import Scripts
from kernelwatch.project.commit_config import CommitConfig
from kernelwatch.project.environments import Environments
from kernelwatch.project.pair import Pair
from kernelwatch.project.project import Project

_BUILD_KEYS: dict[str, object] = {
    "repo_subdir": "",
    "build_command": None,
    "install_command": None,
    "uninstall_command": None,
    "matrix": {},
}


class CommitRange(Environments):
    """Each commit keeps its own way in what the range edits, and otherwise follows the checkout."""

    def __init__(
        self,
        project: Project,
        ends: tuple[str, str | None],
        note: Callable[[str], None],
        pythons: tuple[str | None, str | None] = (None, None),
    ) -> None:
        super().__init__(project, "gate")
        self._note, self._pythons = functools.cache(note), pythons
        self._checkout = CommitConfig.of_checkout(project)
        self._config = functools.cache(lambda at: self._checkout.at(project.installer.revision(at)))
        first, last = self._configs(*ends)
        # A change may rename a package, or drop it from the list.
        packages = list(dict.fromkeys([*first.settings.packages, *last.settings.packages]))
        self._settings = replace(project.settings, packages=packages)
        self._edited = {
            key: default
            for key, default in _BUILD_KEYS.items()
            if first.values.get(key, default) != last.values.get(key, default)
        }

    def environment(self, commit: str) -> Environment:
        """Returns the environment that the commit has as HEAD."""
        return self._environment(1, self._config(commit))

    def build(self, commit: str) -> Build:
        """Installs the commit alone, to be measured with the checkout's suite."""
        build = self._project.build(commit, self.environment(commit))
        return replace(build, settings=self._settings)

    def identity(self, build: Build) -> object:
        """It is equal for two commits that a gate would call identical."""
        return self._config(build.commit).measured_files(self._settings.packages)

    @contextlib.contextmanager
    def pair(self, base: str, head: str | None) -> Iterator[Pair]:
        configs = self._configs(base, head)
        first, second = (self._build(slot, configs) for slot in (0, 1))
        suite = replace(
            self._project.suite, identity=(self._checkout.suite_id, self._settings.full)
        )
        checkout = replace(second, suite=suite, settings=self._settings)
        yield Pair(first, second, checkout, configs, self._pythons)

    def _configs(self, base: str, head: str | None) -> tuple[CommitConfig, CommitConfig]:
        """A broken file at BASE is passed over, so that a change can mend it."""
        try:
            second = self._config(head)
        except UsageError as error:
            raise UsageError(f"at {str(head)[:8]}, {error}") from error
        try:
            return self._config(base), second
        except UsageError as error:
            self._note(f"At {base[:8]}, {error}. The checkout's settings stand in.")
            return replace(self._checkout, revision=self._project.installer.revision(base)), second

    def _environment(self, slot: int, config: CommitConfig) -> Environment:
        recipe = {key: config.values.get(key, default) for key, default in self._edited.items()}
        return self.get(slot, self._pythons[slot], recipe, self._settings.packages)

    def _build(self, slot: int, configs: tuple[CommitConfig, CommitConfig]) -> Build:
        own, project = configs[slot], self._project
        is_full_edited = configs[0].settings.full != configs[1].settings.full
        # A commit has a say in what is measured and how it is judged, but not in the procedure.
        settings = replace(
            self._settings,
            full=own.settings.full if is_full_edited else project.settings.full,
            thresholds=own.settings.thresholds,
            quarantine=own.settings.quarantine,
            peers=own.settings.peers,
        )
        # Benchmarks that are not kept with the code are each commit's own.
        files = own.suite_id if any(each.suite_id for each in configs) else self._checkout.suite_id
        build = project.build(own.revision.commit, self._environment(slot, own))
        suite = project.suite
        if files != self._checkout.suite_id:
            suite = _own_suite(own, build.tree)
        suite = replace(suite, identity=(files, settings.full))
        return replace(build, suite=suite, settings=settings)


def _own_suite(config: CommitConfig, tree: Tree) -> Suite:
    root = tree.folder or Path(os.devnull)
    scripts = Scripts.of(root / str(config.home), config.settings)
    return Suite(root / str(config.suite), scripts, root, tree.checkout)
