"""An asv project: its settings, repository, environments and suite, and the scheduler for them."""

import contextlib
import copy
import functools
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import util
from asv.benchmarks import Benchmarks
from asv.environment import ExistingEnvironment, get_environments
from asv.machine import Machine
from asv.repo import get_repo
from asv.results import get_filename

from kernelwatch.config.file import configs_in
from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision
from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.case import Benchmark
from kernelwatch.model.messages import Failure
from kernelwatch.model.scripts import Scripts, has_classes, is_stand_in
from kernelwatch.model.subject import Environment, Subject
from kernelwatch.project.branches import known_branches, known_name
from kernelwatch.project.config import load_conf
from kernelwatch.project.environment import (
    CallerEnvironment,
)
from kernelwatch.project.installer import Installer
from kernelwatch.store.files import folder_lock


@dataclass(frozen=True)
class Variation:
    """How one side's environment differs from the configured one."""

    python: str | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)  # keys of asv.conf.json
    packages: Sequence[str] = ()


class Project(contextlib.ExitStack):
    """Lasts for one command. Leaving it stops the fork servers and frees the locks."""

    def __init__(self, conf: Any, warn: Callable[[str], None], config_path: Path = Path()) -> None:
        super().__init__()
        self.conf, self.config_path, self._warn = conf, config_path, warn
        self.settings = load_settings(vars(conf))
        self.results_dir, self.suite = Path(conf.results_dir), Path(conf.benchmark_dir)
        timeouts = conf.install_timeout, conf.default_benchmark_timeout
        self.scheduler = self.enter_context(
            Scheduler(self.settings, warn, *timeouts, self._export_scripts)
        )
        self.installer = Installer(
            conf, self.settings.packages, lambda: self.repo, functools.cache(warn), cleanup=self
        )

    @functools.cached_property
    def repo(self) -> Any:
        return get_repo(self.conf)

    @property
    def git(self) -> Git:
        return Git(Path(self.repo._path))

    def commit(self, name: str) -> str:
        if (known := known_name(self.repo, name)) is None:
            raise UsageError(f"unknown commit {name!r}")
        return str(self.repo.get_hash_from_name(known))

    def branches(self) -> list[str]:
        return known_branches(self.conf)

    def machine(self, name: str | None = None) -> Any:
        """Registered without a prompt, under a name that outlives its host name."""
        system, machine = self.scheduler.system(Environment()), Machine()
        model = re.sub(r"\((r|tm)\)", "", (system.gpu or f"cpu {system.cpu}").lower())
        # Each key becomes a dimension of asv's graphs, so what can change goes in the evidence.
        machine.machine = (
            name or self.settings.machine or re.sub(r"[^a-z0-9.]+", "-", model).strip("-")
        )
        machine.arch = platform.machine()
        machine.gpu = system.gpu or "none"
        return machine

    def environment(self, env: Any) -> Environment:
        """One of asv's, as the scheduler needs it."""
        python, environ = sys.executable, {**os.environ, **env.env_vars}
        if isinstance(env, ExistingEnvironment):
            python = env._executable
        elif isinstance(env, CallerEnvironment):
            if (python := env.python_path) != sys.executable:
                environ["PATH"] = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
        else:
            # As asv does for the environments it builds.
            environ["PYTHONPATH"] = environ.get("ASV_PYTHONPATH", "")
            python = env.find_executable("python")
        install = functools.partial(self.installer.install, env)
        return Environment(env.name, python, environ, install)

    def environments(
        self, name: str | None, command: str, variations: Sequence[Variation] = (Variation(),)
    ) -> list[Environment]:
        """One for each side that the command has installed at the same time."""
        envs = []
        for index, variation in enumerate(variations):
            env = self._callers(name) if variation.python else _only_environment(self.conf, name)
            if isinstance(env, CallerEnvironment):
                env.python_path = variation.python or sys.executable
                env.other_packages = variation.packages
            elif env.can_install_project():
                # asv's own types hold one commit, so each side gets one apart from `asv run`'s.
                own = copy.copy(self.conf)
                own.env_dir = str(Path(self.conf.env_dir, command, str(index)))
                if index == 0:
                    self.enter_context(folder_lock(Path(own.env_dir).parent))
                env = _only_environment(own, name)
            else:
                raise UsageError(
                    f"{command} cannot install commits in the environment {env.name}: "
                    'set "environment_type" to "kernelwatch" in asv.conf.json'
                )
            for key, value in variation.recipe.items():
                setattr(env, f"_{key}", value)
            env.create()
            envs.append(env)
        return list(map(self.environment, envs))

    def discover(
        self, environments: Sequence[Environment], commits: Sequence[str | None]
    ) -> list[Benchmark]:
        """Imports the working tree's suite against the first commit that lets it be imported."""
        scripts = self.scheduler.scripts
        if not scripts.patterns or has_classes(self.suite, scripts):
            Benchmarks.check_tree(str(self.suite))
        for pattern in (each for each in scripts.patterns if not scripts.matching(each)):
            self._warn(f'"kernelwatch.scripts": {pattern} matches no file with a perf_report')
        names = (known_name(self.repo, name) for name in (*self.conf.branches, "HEAD"))
        tips = [] if None in commits else [self.commit(name) for name in names if name]
        reasons = []
        for environment in environments:
            for commit in dict.fromkeys([*commits[:1], *tips, *commits]):
                found = self.scheduler.describe(Subject(commit, environment, self.suite))
                if not isinstance(found, Failure):
                    for tip in (each for each in dict.fromkeys(tips) if each != commit):
                        found = self._mended(found, Subject(tip, environment, self.suite))
                    self.settings.renames.require_distinct(found)
                    return found
                reasons.append(found.reason)
        raise UsageError(f"Failed to import the benchmark suite: {reasons[0]}")

    def _export_scripts(self, commit: str, folder: Path) -> Scripts:
        """Scripts from outside the repository are the same for every commit."""
        scripts, repository = self.scheduler.scripts, self.git.folder.resolve()
        if not (root := scripts.root.resolve()).is_relative_to(repository):
            return scripts
        Revision(self.git, commit).export(folder)
        return Scripts(folder / root.relative_to(repository), scripts.patterns)

    def _mended(self, found: list[Benchmark], other: Subject) -> list[Benchmark]:
        """A script that fails at one commit may list its plots at another."""
        broken = {each.name: str(each.script) for each in found if is_stand_in(each)}
        again = self.scheduler.describe(other, only=broken.values()) if broken else []
        if isinstance(again, Failure):
            return found
        return list(dict.fromkeys([*(each for each in found if each.name not in broken), *again]))

    def _callers(self, name: str | None) -> Any:
        """Our own type, whatever is configured, since it can run any interpreter."""
        if self.conf.environment_type == CallerEnvironment.tool_name:
            return _only_environment(self.conf, name)
        own = copy.copy(self.conf)
        own.install_command = None
        return CallerEnvironment(own, "{}.{}".format(*sys.version_info), {}, {})


@contextlib.contextmanager
def open_project(config: Path | None, warn: Callable[[str], None]) -> Iterator[Project]:
    """For kernelwatch's own commands. Changes into the configuration's folder, as asv does."""
    try:
        paths = [path.absolute() for path in ([config] if config else configs_in(Path()))]
        with Project(load_conf(config), warn, *paths) as project:
            project.repo.pull()
            yield project
    except (util.UserError, util.ProcessError) as error:
        raise UsageError(str(error)) from error


def result_name(commit: str, environment: Environment) -> str:
    return str(get_filename("", commit, environment.name))


def _only_environment(conf: Any, name: str | None) -> Any:
    environments = list(get_environments(conf, name and [name], verbose=False))
    if not environments:
        raise UsageError("asv.conf.json describes no environment that this machine can make")
    if len(environments) > 1:
        names = ", ".join(env.name for env in environments)
        raise UsageError(f"choose one environment with --environment: {names}")
    return environments[0]
