"""Builds any two commits of a range as a pair, in environments that are made once."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.git.trees import Revision
from kernelwatch.model.build import Build, Environment, Suite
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
        self._config = functools.cache(lambda at: self._checkout.at(Revision(project.git, at)))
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

    def identity(self, build: Build) -> object | None:
        return self._config(build.commit).identity(self._project.host, build)

    @contextlib.contextmanager
    def pair(self, base: str, head: str | None) -> Iterator[Pair]:
        configs = self._configs(base, head)
        with tempfile.TemporaryDirectory(prefix="kernelwatch-suites-") as scratch:
            first, second = (self._build(slot, configs, Path(scratch)) for slot in (0, 1))
            identity = self._checkout.suite_id, self._settings.full
            suite = replace(self._project.suite, identity=identity)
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
            return replace(self._checkout, revision=Revision(self._project.git, base)), second

    def _environment(self, slot: int, config: CommitConfig) -> Environment:
        recipe = {key: config.values.get(key, default) for key, default in self._edited.items()}
        return self.get(slot, self._pythons[slot], recipe, self._settings.packages)

    def _build(self, slot: int, configs: tuple[CommitConfig, CommitConfig], scratch: Path) -> Build:
        own, project = configs[slot], self._project
        is_full_edited = configs[0].settings.full != configs[1].settings.full
        # A commit has a say in what is measured and how it is judged, but not in the procedure.
        settings = replace(
            self._settings,
            full=own.settings.full if is_full_edited else project.settings.full,
            thresholds=own.settings.thresholds,
            quarantine=own.settings.quarantine,
        )
        # Benchmarks that are not kept with the code are each commit's own.
        files = own.suite_id if any(each.suite_id for each in configs) else self._checkout.suite_id
        suite = project.suite
        if files != self._checkout.suite_id:
            suite = _exported(own, scratch / ("base", "head")[slot])
        build = project.build(own.revision.commit, self._environment(slot, own))
        suite = replace(suite, identity=(files, settings.full))
        return replace(build, suite=suite, settings=settings)


def _exported(config: CommitConfig, folder: Path) -> Suite:
    if config.suite_id is not None:
        # All of the commit, since benchmarks may read files beside their folder.
        config.revision.export(folder)
    scripts = Scripts(folder / str(config.home), tuple(config.settings.scripts))
    return Suite(folder / str(config.suite), scripts, is_exported=True)
