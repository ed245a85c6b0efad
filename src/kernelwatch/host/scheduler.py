"""The one way to a GPU: it owns the lock and the fork servers, and starts runs on them."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pynvml

from kernelwatch import worker
from kernelwatch.config.settings import Settings
from kernelwatch.errors import UsageError
from kernelwatch.host.locks import gpu_turn
from kernelwatch.host.processes import call_once
from kernelwatch.host.run import Run
from kernelwatch.host.servers import Servers
from kernelwatch.model.case import Benchmark
from kernelwatch.model.messages import Call, Failure, Target
from kernelwatch.model.record import System
from kernelwatch.model.scripts import Scripts, has_classes, stand_in
from kernelwatch.model.subject import Environment, Subject
from kernelwatch.worker.cuda.nvml import GpuMonitor

ENTRY = str(Path(worker.__file__).with_name("entry.py"))
_PROBE_TIMEOUT = 300


def entry_command(environment: Environment, mode: str) -> list[str]:
    return [environment.python, "-P", ENTRY, mode, pynvml.__file__]


class Scheduler(contextlib.AbstractContextManager["Scheduler"]):
    def __init__(
        self,
        settings: Settings,
        warn: Callable[[str], None],
        import_timeout: float = 600,
        case_timeout: float = 60,
        export_scripts: Callable[[str, Path], Scripts] | None = None,
    ) -> None:
        """`export_scripts` copies a commit's own scripts into a folder."""
        self._export_scripts = export_scripts
        self._gpus_held: set[str | None] = set()
        self._settings, self._warn = settings, warn
        self.scripts = Scripts(Path.cwd(), tuple(settings.scripts))  # the checkout's
        self._preload, self._import_timeout = settings.preload, import_timeout
        self._defaults = {"rounds": settings.rounds, "timeout": case_timeout}
        self._servers: dict[tuple[Any, ...], Servers] = {}
        self._systems: dict[Servers, System] = {}

    def __exit__(self, *exception: object) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def system(self, environment: Environment) -> System:
        """Asked of a worker, so that a GPU which its libraries cannot use does not count."""
        servers = self._servers_of(environment)
        if servers not in self._systems:
            system = call_once(servers.usual, Target(), Call("system"), _PROBE_TIMEOUT)
            if isinstance(system, Failure):
                raise UsageError(f"could not identify this machine: {system.reason}")
            self._systems[servers] = system
        return self._systems[servers]

    @contextlib.contextmanager
    def turn(self, environment: Environment) -> Iterator[None]:
        """Waits until no other run has the environment's GPU, and keeps them from it."""
        uuid = self.system(environment).gpu_uuid
        with contextlib.ExitStack() as stack:
            if uuid not in self._gpus_held:
                stack.enter_context(gpu_turn(uuid, self._warn))
                self._gpus_held.add(uuid)
                stack.callback(self._gpus_held.remove, uuid)
            yield

    def require_idle_gpu(self, environment: Environment) -> None:
        uuid = self.system(environment).gpu_uuid
        if uuid and (others := GpuMonitor(uuid).process_count()):
            raise GpuBusy(others)

    def describe(
        self, subject: Subject, only: Collection[str] | None = None
    ) -> list[Benchmark] | Failure:
        """Imports the subject's suite against its commit, or `only` these of its scripts."""
        if isinstance(target := self._target(subject), Failure):
            return target

        def describe(script: str | None) -> Any:
            server = self._servers_of(subject.environment).usual
            part = replace(target, script=script)
            return call_once(server, part, Call("describe"), self._import_timeout)

        found = (
            describe(None) if only is None and has_classes(subject.suite, target.scripts) else []
        )
        if isinstance(found, Failure):
            return found
        for script in target.scripts.files() if only is None else only:
            # Unlike a class, a script runs kernels on the way to its plots.
            with self.turn(subject.environment):
                plots = describe(script)
            found += [stand_in(script)] if isinstance(plots, Failure) else plots
        for name, count in Counter(each.name for each in found).items():
            if count > 1:
                return Failure(f"{name} is the name of benchmarks in two files: rename one file")
        return [Benchmark.from_entry({**self._defaults, **each.entry}) for each in found]

    def installed_hash(self, subject: Subject, packages: Sequence[str]) -> str | None:
        """Equal for two subjects whose measured packages have the same files. None if unknown."""
        if isinstance(target := self._target(subject), Failure):
            return None
        call = Call("installed_hash", (packages,))
        found = call_once(self._servers_of(subject.environment).bare, target, call, _PROBE_TIMEOUT)
        return None if isinstance(found, Failure) else found

    def only_look(self) -> None:
        """For a command that will hardly measure, and need not wait for every preloaded library."""
        self._preload = self._preload and [module for module in self._preload if module == "torch"]

    def start(
        self, subject: Subject, overrides: Mapping[str, Any] | None = None, quick: bool = False
    ) -> Run:
        """If the commit does not build, every case of the run fails with that reason."""
        system, target = self.system(subject.environment), self._target(subject)
        if not isinstance(target, Failure):
            target = replace(target, overrides=dict(overrides or {}), gpu_uuid=system.gpu_uuid)
        export = None
        if self._export_scripts and subject.commit and subject.scripts is None:
            export = functools.partial(self._export_scripts, subject.commit)
        return Run(self._servers_of(subject.environment), target, system, quick, export)

    def _target(self, subject: Subject) -> Target | Failure:
        if isinstance(target := subject.environment.install(subject.commit), Failure):
            return target
        full = self._settings.full if subject.full is None else subject.full
        environ = target.environ | {"KERNELWATCH_FULL": str(int(full))}
        return replace(
            target,
            benchmark_dir=str(subject.suite.absolute()),
            scripts=subject.scripts or self.scripts,
            packages=tuple(self._settings.packages),
            environ=environ,
            renamed=self._settings.renamed,
        )

    def _servers_of(self, environment: Environment) -> Servers:
        key = environment.python, tuple(sorted(environment.environ.items()))
        if key not in self._servers:
            self._servers[key] = Servers(
                entry_command(environment, "serve"),
                environment.environ,
                self._preload,
                self._settings.packages,
                self._warn,
            )
        return self._servers[key]


class GpuBusy(UsageError):
    def __init__(self, others: int) -> None:
        users = "another process" if others == 1 else f"{others} other processes"
        super().__init__(f"the GPU is in use by {users}; nvidia-smi lists what runs there")
