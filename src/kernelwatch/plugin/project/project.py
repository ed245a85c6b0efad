"""An asv project as our own commands need it: commits, their suites, and schedulers for them."""

import atexit
import contextlib
import copy
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import get_environments
from asv.repo import get_repo

from kernelwatch.errors import UsageError
from kernelwatch.judge.pair import Series
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.messages import Case, Failure
from kernelwatch.plugin import context, discovery
from kernelwatch.plugin.config import load_conf
from kernelwatch.plugin.project.branches import known_name
from kernelwatch.plugin.project.environment import CallerEnvironment
from kernelwatch.store.evidence import CaseKey, System
from kernelwatch.store.files import folder_lock


class Project:
    """Changes into the configuration's folder, as asv does."""

    def __init__(
        self, config: Path | None, environment: str | None, command: str, commits: int = 1
    ) -> None:
        """`commits` is how many the `command` has installed at the same time."""
        conf = load_conf(config)
        self._context = context.begin(conf)
        try:
            self._repo = get_repo(conf)
            self._repo.pull()
            self._environments = _environments(conf, environment, command, commits)
        except (util.UserError, util.ProcessError) as error:
            raise UsageError(str(error)) from error
        self._commits: list[str] = []
        self.settings = self._context.settings
        self.repository = Path(self._repo._path)
        self.benchmark_dir = Path(conf.benchmark_dir)

    def commit(self, name: str) -> str:
        known = known_name(self._repo, name)
        if known is None:
            raise UsageError(f"unknown commit {name!r}")
        return str(self._repo.get_hash_from_name(known))

    def system(self) -> System:
        return self._context.system(self._environments[0])

    def discover(self, commits: Sequence[str]) -> tuple[list[Series], dict[CaseKey, Case]]:
        """The working tree's suite."""
        env = self._env_of(commits[0])
        try:
            entries = discovery.discover(self._context, self._repo, [env], commits)
        except util.UserError as error:
            raise UsageError(str(error)) from error
        methods = [entry for entry in entries if "derived_from" not in entry]
        cases = [case for entry in methods for case in discovery.cases_of(self._context, entry, {})]
        return _series(entries), {case.key: case for case in cases}

    def series_in(self, folder: Path, commit: str) -> list[Series] | Failure:
        """Another copy of the suite, imported against `commit`."""
        env = self._env_of(commit)
        entries = self._install(commit) or discovery.describe(self._context, env, str(folder))
        return entries if isinstance(entries, Failure) else _series(entries)

    def scheduler(self, commit: str) -> Scheduler | Failure:
        return self._install(commit) or self._context.scheduler(self._env_of(commit), {})

    def _env_of(self, commit: str) -> Any:
        if commit not in self._commits:
            self._commits.append(commit)
        return self._environments[self._commits.index(commit)]

    def _install(self, commit: str) -> Failure | None:
        try:
            self._env_of(commit).install_project(self._context.conf, self._repo, commit)
        except util.ProcessError as error:
            return Failure(f"the commit does not build: {error}")
        return None


def _environments(conf: Any, name: str | None, command: str, count: int) -> list[Any]:
    """For this many commits at once. Unlike ours, asv's own types hold one at a time."""
    regular = _only_environment(conf, name)
    if isinstance(regular, CallerEnvironment):
        regular.create()
        return [regular] * count
    if not regular.can_install_project():
        raise UsageError(
            f"{command} cannot install commits in the environment {regular.name}: "
            'set "environment_type" to "kernelwatch" in asv.conf.json'
        )
    # Apart from those of `asv run`, and locked until this process ends: no one else installs here.
    folder = Path(conf.env_dir, command)
    turn = contextlib.ExitStack()
    turn.enter_context(folder_lock(folder))
    atexit.register(turn.close)
    environments = []
    for index in range(count):
        own = copy.copy(conf)
        own.env_dir = str(folder / str(index))
        environments.append(_only_environment(own, name))
        environments[-1].create()
    return environments


def _only_environment(conf: Any, name: str | None) -> Any:
    environments = list(get_environments(conf, name and [name], verbose=False))
    if not environments:
        raise UsageError("asv.conf.json describes no environment that this machine can make")
    if len(environments) > 1:
        names = ", ".join(env.name for env in environments)
        raise UsageError(f"choose one environment with --environment: {names}")
    return environments[0]


def _series(entries: Sequence[discovery.Entry]) -> list[Series]:
    return [Series.of(e, params) for e in entries for params in itertools.product(*e["params"])]
