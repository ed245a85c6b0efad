"""An asv project as the gate needs it: commits, their suites, and schedulers for them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from asv import util
from asv.environment import get_environments
from asv.repo import get_repo

from kernelwatch.errors import UsageError
from kernelwatch.judge.comparisons import Series
from kernelwatch.measure.protocol import Case, Failure
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.plugin import context, discovery
from kernelwatch.plugin.branches import known_name
from kernelwatch.plugin.config import load_conf
from kernelwatch.plugin.environment import CallerEnvironment
from kernelwatch.store.evidence import CaseKey, System


class Project:
    """Changes into the configuration's folder, as asv does."""

    def __init__(self, config: Path | None, environment: str | None) -> None:
        conf = load_conf(config)
        self._context = context.begin(conf)
        try:
            self._repo = get_repo(conf)
            self._repo.pull()
            environments = list(
                get_environments(conf, environment and [environment], verbose=False)
            )
        except util.UserError as error:
            raise UsageError(str(error)) from error
        if not environments or not isinstance(environments[0], CallerEnvironment):
            raise UsageError('the gate needs "environment_type": "kernelwatch" in asv.conf.json')
        if len(environments) > 1:
            names = ", ".join(env.name for env in environments)
            raise UsageError(f"choose one environment with --environment: {names}")
        self._env = environments[0]
        self._env.create()
        self.settings = self._context.settings
        self.repository = Path(self._repo._path)
        self.benchmark_dir = Path(conf.benchmark_dir)

    def commit(self, name: str) -> str:
        known = known_name(self._repo, name)
        if known is None:
            raise UsageError(f"unknown commit {name!r}")
        return str(self._repo.get_hash_from_name(known))

    def system(self) -> System:
        return self._context.system(self._env)

    def discover(self, commits: Sequence[str]) -> tuple[list[Series], dict[CaseKey, Case]]:
        """The working tree's suite."""
        try:
            entries = discovery.discover(self._context, self._repo, [self._env], commits)
        except util.UserError as error:
            raise UsageError(str(error)) from error
        methods = [entry for entry in entries if "derived_from" not in entry]
        cases = [case for entry in methods for case in discovery.cases_of(self._context, entry, {})]
        return _series(entries), {case.key: case for case in cases}

    def series_in(self, folder: Path, commit: str) -> list[Series] | Failure:
        """Another copy of the suite, imported against `commit`."""
        entries = self._install(commit) or discovery.describe(self._context, self._env, str(folder))
        return entries if isinstance(entries, Failure) else _series(entries)

    def scheduler(self, commit: str) -> Scheduler | Failure:
        return self._install(commit) or self._context.scheduler(self._env, {})

    def _install(self, commit: str) -> Failure | None:
        try:
            self._env.install_project(self._context.conf, self._repo, commit)
        except util.ProcessError as error:
            return Failure(f"the commit does not build: {error}")
        return None


def _series(entries: Sequence[discovery.Entry]) -> list[Series]:
    return [Series.of(e, params) for e in entries for params in itertools.product(*e["params"])]
