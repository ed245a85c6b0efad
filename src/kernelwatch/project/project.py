"""An asv project: its settings, repository and suite, and the host that measures it."""

import contextlib
import functools
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.machine import Machine
from asv.repo import NoSuchNameError, get_repo

from kernelwatch.config.file import configs_in
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.host.host import Host
from kernelwatch.host.local import LocalHost
from kernelwatch.model.build import Build, Environment, Suite
from kernelwatch.model.scripts import Scripts
from kernelwatch.project.config import load_conf, settings_of
from kernelwatch.project.installer import Installer


class Project(contextlib.ExitStack):
    """It lasts for one command. Leaving it stops the fork servers and frees the locks."""

    config_path = Path()
    environment_name: str | None = None  # which of several the user has chosen
    wanted: tuple[str, ...] = ()  # programs that can match none of these patterns are not run

    def __init__(self, conf: Any, warn: Callable[[str], None]) -> None:
        super().__init__()
        self.conf, self.warn = conf, warn
        self.settings, self.results_dir = settings_of(conf), Path(conf.results_dir)
        scripts = Scripts.of(Path.cwd(), self.settings)
        self.suite = Suite(Path(conf.benchmark_dir).absolute(), scripts)
        self.host: Host = self.enter_context(LocalHost(self.settings, warn))
        self.installer = Installer(conf, lambda: self.repo, functools.cache(warn))

    @functools.cached_property
    def repo(self) -> Any:
        return get_repo(self.conf)

    @property
    def git(self) -> Git:
        return Git(Path(self.repo._path))

    def commit(self, name: str) -> str:
        if (known := self.known_name(name)) is None:
            raise UsageError(f"unknown commit {name!r}")
        return str(self.repo.get_hash_from_name(known))

    def known_name(self, name: str | None) -> str | None:
        """A checkout in CI often has origin/main and no main."""
        branch = str(self.repo.get_branch_name(name))
        for candidate in (branch, f"origin/{branch}"):
            with contextlib.suppress(NoSuchNameError, util.ProcessError):
                self.repo.get_hash_from_name(candidate)
                return candidate
        return None

    def branches(self) -> list[str]:
        """HEAD stands in if the checkout has none of the configured branches."""
        known = list(map(self.known_name, self.conf.branches))
        if not any(known):
            return ["HEAD"]
        # An unknown one among known ones is a mistake, which asv reports.
        return [name or branch for name, branch in zip(known, self.conf.branches, strict=True)]

    def machine(self, name: str | None = None) -> Any:
        """Describes this machine for asv, under a name that outlives its host name."""
        system, machine = self.host.system(Environment()), Machine()
        model = re.sub(r"\((r|tm)\)", "", (system.gpu or f"cpu {system.cpu}").lower())
        # Each key becomes a dimension of asv's graphs, so what can change goes in the evidence.
        machine.machine = (
            name or self.settings.machine or re.sub(r"[^a-z0-9.]+", "-", model).strip("-")
        )
        machine.arch = platform.machine()
        machine.gpu = system.gpu or "none"
        return machine

    def build(self, commit: str | None, environment: Environment) -> Build:
        """Installs the commit, to be measured with the checkout's suite and settings."""
        tree = self.installer.install(environment, commit)
        return Build(commit, tree, environment, self.suite, self.settings)


@contextlib.contextmanager
def open_project(
    config: Path | None, environment: str | None, warn: Callable[[str], None]
) -> Iterator[Project]:
    """Opens it for one of kernelwatch's own commands, from the configuration's folder."""
    try:
        paths = [path.absolute() for path in ([config] if config else configs_in(Path()))]
        with Project(load_conf(config), warn) as project:
            project.config_path, project.environment_name = paths[0], environment
            project.repo.pull()
            yield project
    except (util.UserError, util.ProcessError) as error:
        raise UsageError(str(error)) from error
