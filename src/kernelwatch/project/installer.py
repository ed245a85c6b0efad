"""Installs a commit, or the working tree, into one of asv's environments."""

import os
import shutil
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import ExistingEnvironment

from kernelwatch.config.file import CONFIG_NAMES
from kernelwatch.config.layout import Layout, MeasuredFiles, package_paths
from kernelwatch.errors import require_sound_machine
from kernelwatch.git.checkouts import ignored_paths
from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision, has_edits
from kernelwatch.model.build import Environment, Tree
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.sample import Failure
from kernelwatch.project.caller_environment import CallerEnvironment, working_tree_pins
from kernelwatch.project.config import settings_of
from kernelwatch.project.recipes import surroundings
from kernelwatch.project.working_tree import WorkingTree
from kernelwatch.store.files import read_if_present


@dataclass
class Installer:
    """It lasts for one command, in which a build that failed is not tried again."""

    conf: Any
    open_repo: Callable[[], Any]  # an existing environment needs no repository
    warn: Callable[[str], None]
    left_out: tuple[str, ...] = ()  # untracked files that are no part of the working tree
    _envs: dict[Environment, Any] = field(default_factory=dict)
    _failures: dict[tuple[str | None, str], Failure] = field(default_factory=dict)
    _revisions: dict[str | None, Revision] = field(default_factory=dict)
    _command_id: str = field(default_factory=lambda: uuid.uuid4().hex)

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
            _forget_other_builds(env)
        self._envs[environment := Environment(env.name, python, environ)] = env
        return environment

    def env_of(self, environment: Environment) -> Any:
        return self._envs[environment]

    def install(self, environment: Environment, commit: str | None) -> Tree:
        env = self._envs[environment]
        if isinstance(env, ExistingEnvironment):
            is_ours = env._executable == sys.executable
            pins = working_tree_pins(self.conf, self._packages, self.warn) if is_ours else {}
            # Nothing tells whether its code is that of an earlier command.
            return Tree(pins, dict(env._global_env_vars), identity=self._command_id)
        if failure := self._failures.get(_build_key(env, commit)) or self._install(env, commit):
            return Tree(failure=failure)
        tree = Tree(environ=dict(env._global_env_vars), folder=Path(env._build_root))
        if isinstance(env, CallerEnvironment):
            tree = replace(tree, pins=env.pins(), folder=env.tree, roots=env.roots())
        made_of = tree.folder, tree.environ["ASV_COMMIT"], surroundings(environment.environ)
        checkout = self._git.folder.resolve()
        return replace(tree, checkout=checkout, ignored=self._ignored, identity=short_hash(made_of))

    def revision(self, commit: str | None) -> Revision:
        """The working tree stays as it was when the command first looked at it."""
        if commit not in self._revisions:
            self._revisions[commit] = Revision(self._git, commit, self._outputs + self.left_out)
        return self._revisions[commit]

    def _install(self, env: Any, commit: str | None) -> Failure | None:
        repo = self.open_repo() if commit else WorkingTree(self.revision(None))
        try:
            env.install_project(self.conf, repo, commit or self.revision(None).content_id)
        except util.ProcessError as error:
            require_sound_machine(f"{error.stdout}\n{error.stderr}")
            reason = getattr(env, "checkout_failure", None) or f"the commit does not build: {error}"
            return self.note_failure(env, commit, Failure(reason))
        return None

    def note_failure(self, env: Any, commit: str | None, failure: Failure) -> Failure:
        return self._failures.setdefault(_build_key(env, commit), failure)

    def has_uncommitted_edits(self) -> bool:
        """Of the untracked files, only those in a package count. The rest are mostly scratch."""
        packages = map(str, package_paths(Path(self.conf.repo_subdir), self._packages))
        layout = Layout.of(vars(self.conf), Path(), self._packages)
        measured = MeasuredFiles(layout, self._git.folder.resolve())
        edited = self._git.ask("diff", "--name-only", "-z", "HEAD", "--").split("\0")
        # The benchmarks and their settings are the checkout's in any case.
        is_ours = (*measured.suite, *(f"{each}/" for each in self._outputs))
        return has_edits(self._git, packages) or any(
            name in measured and not name.startswith(is_ours) and not name.endswith(CONFIG_NAMES)
            for name in filter(None, edited)
        )

    @property
    def _packages(self) -> list[str]:
        return settings_of(self.conf).packages

    @property
    def _git(self) -> Git:
        return Git(Path(self.open_repo()._path))

    @cached_property
    def _outputs(self) -> tuple[str, ...]:
        root, kinds = self._git.folder.resolve(), ("env", "results", "html")
        folders = (Path(getattr(self.conf, f"{kind}_dir")).resolve() for kind in kinds)
        return tuple(each.relative_to(root).as_posix() for each in folders if root in each.parents)

    @cached_property
    def _ignored(self) -> frozenset[str]:
        return frozenset([*ignored_paths(self._git), *self._outputs])


def _forget_other_builds(env: Any) -> None:
    """asv knows a build by its commit alone."""
    stamp, environ = Path(env._path, "kernelwatch-recipe"), {**os.environ, **env.build_env_vars}
    recipe = short_hash(env._build_command, surroundings(environ)).encode()
    if read_if_present(stamp) != recipe or not Path(env._build_root).is_dir():
        shutil.rmtree(env._cache._path, ignore_errors=True)
        env._set_installed_commit_hash(None)
        stamp.write_bytes(recipe)


def _build_key(env: Any, commit: str | None) -> tuple[str | None, str]:
    """Two interpreters share an environment's name, but a commit may build for only one."""
    python = env.python_path if isinstance(env, CallerEnvironment) else sys.executable
    return commit, f"{env.name} {python}"
