"""What one asv or kernelwatch command shares: settings, fork servers and the machine."""

import atexit
import functools
import os
import sys
from pathlib import Path
from typing import Any

from asv.console import log
from asv.environment import ExistingEnvironment

from kernelwatch.config.settings import load_settings
from kernelwatch.errors import UsageError
from kernelwatch.measure.processes import ForkServer
from kernelwatch.measure.scheduler import Scheduler, call_once
from kernelwatch.model.messages import Call, Failure, Target
from kernelwatch.plugin.project.environment import ENTRY, CallerEnvironment, working_tree_pins
from kernelwatch.store.evidence import System

_PROBE_TIMEOUT = 300


class Context:
    def __init__(self, conf: Any) -> None:
        self.conf = conf
        self.settings = load_settings(getattr(conf, "kernelwatch", {}), conf.project)
        self.factor_is_explicit = True
        self.cases_failed = False
        self._servers: dict[tuple[Any, ...], ForkServer] = {}
        self._systems: dict[ForkServer, System] = {}

    def server(self, env: Any = None, bare: bool = False) -> ForkServer:
        """The fork server of an asv environment; by default, of the caller's interpreter."""
        python, environ = _interpreter(env)
        key = python, tuple(sorted(environ.items())), bare
        if key not in self._servers:
            preload = [] if bare else self.settings.preload
            command = [python, "-P", ENTRY, "serve"]
            server = ForkServer(command, environ, preload, self.settings.packages, log.warning)
            atexit.register(server.close)
            self._servers[key] = server
        return self._servers[key]

    def system(self, env: Any = None) -> System:
        """Asked of a worker, so that a GPU which torch cannot use does not count."""
        server = self.server(env)
        if server not in self._systems:
            system = call_once(
                server, Target(self._benchmark_dir()), Call("system"), _PROBE_TIMEOUT
            )
            if isinstance(system, Failure):
                raise UsageError(f"could not identify this machine: {system.reason}")
            self._systems[server] = system
        return self._systems[server]

    def target(self, env: Any, overrides: dict[str, Any] | None = None) -> Target:
        """The commit that `env` has installed, under the working tree's benchmarks."""
        pins = env.pins() if isinstance(env, CallerEnvironment) else {}
        if isinstance(env, ExistingEnvironment) and env._executable == sys.executable:
            pins = working_tree_pins(self.conf, self.settings.packages)
        environ = {**env._global_env_vars, "KERNELWATCH_FULL": str(int(self.settings.full))}
        return Target(self._benchmark_dir(), pins, environ, overrides or {})

    def scheduler(self, env: Any, overrides: dict[str, Any], quick: bool = False) -> Scheduler:
        server = functools.partial(self.server, env)
        return Scheduler(server, self.target(env, overrides), self.system(env), quick)

    def _benchmark_dir(self) -> str:
        return str(Path(self.conf.benchmark_dir).absolute())


def _interpreter(env: Any) -> tuple[str, dict[str, str]]:
    environ = {**os.environ, **(env.env_vars if env else {})}
    if env is None or isinstance(env, CallerEnvironment):
        return sys.executable, environ
    if isinstance(env, ExistingEnvironment):
        return env._executable, environ
    # As asv does for the environments it builds.
    environ["PYTHONPATH"] = environ.get("ASV_PYTHONPATH", "")
    return env.find_executable("python"), environ


_current: list[Context] = []


def begin(conf: Any) -> Context:
    _current[:] = [Context(conf)]
    return _current[0]


def current() -> Context:
    return _current[0]
