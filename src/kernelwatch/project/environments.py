"""Makes the environments that kernelwatch's own commands install commits in."""

import contextlib
import copy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asv.environment import get_environments

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Environment
from kernelwatch.project.caller_environment import CallerEnvironment
from kernelwatch.project.project import Project
from kernelwatch.store.files import folder_lock


class Environments(contextlib.ExitStack):
    """Those of asv's own types belong to one command, and are locked for as long as this lasts."""

    def __init__(self, project: Project, command: str) -> None:
        super().__init__()
        self._project, self._name, self._command = project, project.environment_name, command
        self._made: dict[str, Environment] = {}
        self._is_locked = False

    def get(
        self,
        slot: int = 0,
        python: str | None = None,
        recipe: Mapping[str, Any] | None = None,
        packages: Sequence[str] = (),
    ) -> Environment:
        """Commits that are installed at the same time need a slot each.

        `recipe` replaces keys of asv.conf.json, and `packages` are measured beside the checkout's.
        """
        if (key := repr((slot, python, recipe, packages))) not in self._made:
            conf = copy.copy(self._project.conf)
            conf.matrix = (recipe or {}).get("matrix", conf.matrix)
            env = self._callers(conf) if python else self._configured(conf)
            if isinstance(env, CallerEnvironment):
                env.python_path, env.other_packages = python or sys.executable, packages
            elif env.can_install_project():
                env = self._of_our_own(conf, slot)
            else:
                raise UsageError(
                    f"{self._command} cannot install commits in the environment {env.name}: "
                    'set "environment_type" to "kernelwatch" in asv.conf.json'
                )
            for option, value in (recipe or {}).items():
                setattr(env, f"_{option}", value)
            env.create()
            self._made[key] = self._project.installer.environment(env)
        return self._made[key]

    def _of_our_own(self, conf: Any, slot: int) -> Any:
        """asv's own types hold one commit, so each slot gets one apart from `asv run`'s."""
        folder = Path(conf.env_dir, self._command)
        if not self._is_locked:
            self.enter_context(folder_lock(folder))
            self._is_locked = True
        conf.env_dir = str(folder / str(slot))
        return self._configured(conf)

    def _callers(self, conf: Any) -> Any:
        """Makes one of our own type, whatever is configured, since that can run any interpreter."""
        if conf.environment_type == CallerEnvironment.tool_name:
            return self._configured(conf)
        conf.install_command = None
        return CallerEnvironment(conf, "{}.{}".format(*sys.version_info), {}, {})

    def _configured(self, conf: Any) -> Any:
        found = list(get_environments(conf, self._name and [self._name], verbose=False))
        if not found:
            raise UsageError("asv.conf.json describes no environment that this machine can make")
        if len(found) > 1:
            names = ", ".join(env.name for env in found)
            raise UsageError(f"choose one environment with --environment: {names}")
        return found[0]
