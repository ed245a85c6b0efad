"""Installs a commit, or the working tree, into one of asv's environments."""

import contextlib
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import ExistingEnvironment

from kernelwatch.config.layout import package_paths
from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision, has_edits
from kernelwatch.model.build import Environment, Tree
from kernelwatch.model.sample import Failure
from kernelwatch.project.caller_environment import CallerEnvironment, working_tree_pins
from kernelwatch.project.config import settings_of


class WorkingTree:
    """Stands in for asv's repository. Making a real commit would leave objects behind in git."""

    def __init__(self, revision: Revision, pathspecs: Sequence[str]) -> None:
        self.hash = uuid.uuid4().hex
        self._revision, self._pathspecs = revision, pathspecs

    def checkout(self, path: str, commit_hash: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        self._revision.export(Path(path), *self._pathspecs)

    def get_decorated_hash(self, commit_hash: str, hash_length: int = 8) -> str:
        return "the working tree"


@dataclass
class Installer:
    """It lasts for one command, in which a build that failed is not tried again."""

    conf: Any
    open_repo: Callable[[], Any]  # an existing environment needs no repository
    warn: Callable[[str], None]
    cleanup: contextlib.ExitStack
    _envs: dict[Environment, Any] = field(default_factory=dict)
    _failures: dict[tuple[str | None, str], Failure] = field(default_factory=dict)
    _working_trees: dict[Any, WorkingTree] = field(default_factory=dict)

    def environment(self, env: Any) -> Environment:
        """Takes one of asv's environments in, and says how to run it."""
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
        self._envs[environment := Environment(env.name, python, environ)] = env
        return environment

    def env_of(self, environment: Environment) -> Any:
        return self._envs[environment]

    def install(self, environment: Environment, commit: str | None) -> Tree:
        env, pins = self._envs[environment], {}
        if isinstance(env, ExistingEnvironment):
            if env._executable == sys.executable:
                pins = working_tree_pins(self.conf, self._packages, self.warn)
        elif failure := self._failures.get(_build_key(env, commit)) or self._install(env, commit):
            return Tree(failure=failure)
        elif isinstance(env, CallerEnvironment):
            pins = env.pins()
        repository = self._git.folder.resolve() if commit else None
        return Tree(pins, dict(env._global_env_vars), repository)

    def _install(self, env: Any, commit: str | None) -> Failure | None:
        try:
            if commit is None:
                tree = self._working_tree(env)
                env.install_project(self.conf, tree, tree.hash)
            else:
                env.install_project(self.conf, self.open_repo(), commit)
        except util.ProcessError as error:
            reason = getattr(env, "copy_failure", None) or f"the commit does not build: {error}"
            return self.note_failure(env, commit, Failure(reason))
        return None

    def note_failure(self, env: Any, commit: str | None, failure: Failure) -> Failure:
        return self._failures.setdefault(_build_key(env, commit), failure)

    def has_uncommitted_edits(self) -> bool:
        """Only the measured code counts, where a user may expect edits to be measured."""
        return has_edits(self._git, self._sources(self._packages, self.conf.build_command))

    @property
    def _packages(self) -> list[str]:
        return settings_of(self.conf).packages

    @property
    def _git(self) -> Git:
        return Git(Path(self.open_repo()._path))

    def _working_tree(self, env: Any) -> WorkingTree:
        """It is copied when it is first asked for, and the copy lasts as long as the command."""
        if env not in self._working_trees:
            folder = tempfile.TemporaryDirectory(prefix="kernelwatch-tree-")
            scratch = self.cleanup.enter_context(folder)
            env._build_root = str(Path(scratch, "project"))
            is_copied = isinstance(env, CallerEnvironment) and not env._build_command
            if isinstance(env, CallerEnvironment):
                env.commits_dir = Path(scratch, "installed")
            sources = self._sources(env.measured_packages if is_copied else (), not is_copied)
            self._working_trees[env] = WorkingTree(Revision(self._git, None), sources)
        return self._working_trees[env]

    def _sources(self, packages: Sequence[str], is_built: object) -> list[str]:
        """Returns pathspecs for the files that installing reads."""
        if not is_built:
            root = Path(self.conf.repo_subdir)
            compiled = [f":(glob){parent / '*.so'}" for parent in (root / "src", root)]
            return [*map(str, package_paths(root, packages)), *compiled]
        root = self._git.folder.resolve()
        outputs = (
            Path(getattr(self.conf, f"{kind}_dir")).resolve() for kind in ("env", "results", "html")
        )
        return [".", *(f":(exclude){path}" for path in outputs if path.is_relative_to(root))]


def _build_key(env: Any, commit: str | None) -> tuple[str | None, str]:
    """Two interpreters share an environment's name, but a commit may build for only one."""
    python = env.python_path if isinstance(env, CallerEnvironment) else sys.executable
    return commit, f"{env.name} {python}"
