"""This machine as a host. It owns the GPU's lock and the fork servers."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelwatch.errors import UsageError
from kernelwatch.host.build_files import BuildFiles
from kernelwatch.host.caches import cache_root, trim
from kernelwatch.host.host import Cancelled, GpuBusy, Job
from kernelwatch.host.lanes import in_lanes
from kernelwatch.host.locks import gpu_turn
from kernelwatch.host.placing import Snapshot
from kernelwatch.host.processes import call_once
from kernelwatch.host.profiled import run_profiled
from kernelwatch.host.ranks import place_ranks
from kernelwatch.host.servers import Servers
from kernelwatch.host.turns import Turns
from kernelwatch.host.worker_slot import WorkerSlot
from kernelwatch.model.build import Build, Environment, Tree
from kernelwatch.model.case import Case
from kernelwatch.model.record import Ranks, System
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.scripts import is_stand_in
from kernelwatch.model.settings import Settings
from kernelwatch.model.tasks import Describe, Result, Task, Time, Trace
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.messages import Call, WorkerSpec
from kernelwatch.worker.system import usable_cores

_PROBE_TIMEOUT = 300
# A worker that times keeps up to half of this for its rotations.
_BYTES_PER_LANE = 18 * 2**30
_MOST_SERVERS = 8
_MOST_LANES, _MOST_UNTIMED_LANES = 8, 12


class LocalHost(contextlib.AbstractContextManager["LocalHost"]):
    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._gpus_held: set[str | None] = set()
        self._servers: dict[tuple[Any, ...], Servers] = {}
        self._first_libraries: dict[object, frozenset[str]] = {}
        self._systems: dict[Servers, System] = {}
        self._gpu_counts: dict[Servers, int] = {}
        self._slots: set[WorkerSlot] = set()
        self._files = weakref.WeakKeyDictionary[Build, BuildFiles]()
        self._preparing = threading.RLock()
        self._cache: Path | None = None
        self._snapshots: dict[object, Snapshot] = {}
        self._described: dict[object, object] = {}
        self._is_cancelled = False

    def __exit__(self, *exception: object) -> None:
        if self._cache is not None:
            trim(self._cache)
        for files in self._files.values():
            files.close()
        while self._servers:
            self._servers.popitem()[1].close()

    def run(
        self, build: Build, tasks: Iterable[Task], turns: Turns | None = None
    ) -> Generator[Result, None, None]:
        with WorkerSlot(
            self._servers_of(build.environment, build.tree), self._slots, turns
        ) as slot:
            for task in tasks:
                started = time.time()
                if build.tree.failure:
                    result = Result(build.tree.failure)
                elif isinstance(task, Describe):
                    result = Result(self._describe(build, task, turns))
                else:
                    result = self._run_case(build, task, slot)
                if self._is_cancelled:
                    raise Cancelled
                yield replace(result, started_at=started, seconds=time.time() - started)

    def run_together(self, jobs: Sequence[Job]) -> Generator[tuple[int, Result], None, None]:
        for build, _ in jobs:
            self.system(build.environment)
        return in_lanes(self.run, jobs, min(usable_cores(), _MOST_UNTIMED_LANES))

    def lanes(self, environment: Environment) -> int:
        if (uuid := self.system(environment).gpu_uuid) is None:
            return 1
        by_memory = max((GpuMonitor(uuid).memory_bytes() or 0) // _BYTES_PER_LANE, 2)
        return max(min(by_memory, usable_cores() // 2, _MOST_LANES), 1)

    def system(self, environment: Environment) -> System:
        servers = self._servers_of(environment)
        if servers not in self._systems:
            system = self._call(Build(environment=environment), Call("system"), _PROBE_TIMEOUT)
            if isinstance(system, NoAnswer):
                raise UsageError(f"could not identify this machine: {system.reason}")
            self._systems[servers] = system
        return self._systems[servers]

    @contextlib.contextmanager
    def turn(self, environment: Environment) -> Iterator[None]:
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

    def cancel(self) -> None:
        self._is_cancelled = True
        for servers in list(self._servers.values()):
            servers.kill_workers()

    def start_over(self) -> None:
        self._is_cancelled = False
        self._snapshots.clear()
        while self._files:
            self._files.popitem()[1].close()

    def _describe(self, build: Build, task: Describe, turns: Turns | None) -> Any:
        """A commit is asked only once for the same benchmarks, as a watch's BASE would be."""
        self._servers_of(build.environment, build.tree).expect(task.script, build.tree)
        with self._preparing:
            suite = self._spec(build, task.script).build.suite
        code = build.tree.identity, build.environment.python
        key = code, suite.identity, build.settings.full, task.script
        if (found := self._described.get(key)) is None:
            found = self._call(build, Call("describe"), task.timeout, task.script, turns)
        if build.commit and isinstance(found, list) and not any(map(is_stand_in, found)):
            self._described[key] = found
        return found

    def _run_case(self, build: Build, task: Time | Trace, slot: WorkerSlot) -> Result:
        benchmark = task.case.benchmark
        self._servers_of(build.environment, build.tree).expect(benchmark.script, build.tree)

        def call(what: Call, timeout: float) -> Any:
            # The slot's worker would be holding the GPU's memory.
            slot.retire()
            return self._call(build, what, timeout)

        with self._preparing:
            gpu_uuid = self.system(build.environment).gpu_uuid
            files = self._files.setdefault(build, BuildFiles())
            if isinstance(ranks := self._place(task.case, build.environment, call), NoAnswer):
                return Result(ranks)
            if isinstance(cache := files.setup_cache(benchmark, call, slot), NoAnswer):
                return Result(cache)
            spec = self._spec(build, benchmark.script, benchmark.holds_kernel)
        # Sending every parameter value along with each case would take quadratic time.
        brief = replace(benchmark, params=(), entry={}, code=None, doc=None)
        task = replace(task, case=Case(brief, task.case.params), cache_folder=cache)
        spec = replace(spec, gpu_uuid=gpu_uuid)
        if isinstance(task, Trace) and task.profiler:
            return run_profiled(spec, task, ranks)
        # Several ranks cannot ask for a turn themselves.
        is_timed = isinstance(task, Time) or "times" in task.wanted
        turns = slot.turns if ranks and ranks.world_size > 1 and is_timed else None
        with turns.turn() if turns else contextlib.nullcontext():
            return slot.run(spec, task, ranks)

    def _place(
        self, case: Case, environment: Environment, call: Callable[[Call, float], Any]
    ) -> Ranks | NoAnswer | None:
        if case.world_size is None:
            return None
        if self.system(environment).gpu_uuid is None:
            return place_ranks(case.world_size, gpus=0)
        servers = self._servers_of(environment)
        if case.world_size > 1 and servers not in self._gpu_counts:
            if isinstance(count := call(Call("gpu_count"), case.benchmark.timeout), NoAnswer):
                return count
            self._gpu_counts[servers] = count
        return place_ranks(case.world_size, self._gpu_counts.get(servers, 1))

    def _call(
        self,
        build: Build,
        call: Call,
        timeout: float,
        script: str | None = None,
        turns: Turns | None = None,
    ) -> Any:
        with self._preparing:
            spec = self._spec(build, script)
        return call_once(
            self._servers_of(build.environment, build.tree).usual, spec, call, timeout, turns
        )

    def _spec(self, build: Build, script: str | None, holds_kernel: bool = False) -> WorkerSpec:
        if not build.tree.identity:
            # A question about the machine, which runs no benchmark.
            return WorkerSpec(_to_send(build), script)
        self._cache = self._cache or cache_root()
        placed = self._files.setdefault(build, BuildFiles()).placed
        if holds_kernel not in placed:
            # A commit's own suite lies in a tree that may hold another commit later.
            key = build.suite.folder, build.suite.scripts, build.suite.root and build.tree.identity
            if key not in self._snapshots:
                self._snapshots[key] = Snapshot(build)
            snapshot = self._snapshots[key]
            placed[holds_kernel] = _to_send(snapshot.placed(build, self._cache, holds_kernel))
        system = self.system(build.environment)
        hardware = system.gpu or system.cpu
        return WorkerSpec(placed[holds_kernel], script, cache=self._cache, hardware=hardware)

    def _servers_of(self, environment: Environment, tree: Tree | None = None) -> Servers:
        """A library may patch another, so commits that import different ones share no server."""
        key: tuple[Any, ...] = environment.python, tuple(sorted(environment.environ.items()))
        with self._preparing:
            if tree and tree.pins:
                first = self._first_libraries.setdefault(key, tree.libraries)
                key += () if first == tree.libraries else (tree.libraries,)
            servers = self._servers.pop(key, None)
            self._servers[key] = servers or Servers(environment, self._settings, self._warn)
            if len(self._servers) > _MOST_SERVERS:
                self._servers.pop(next(iter(self._servers))).close()
            return self._servers[key]


def _to_send(build: Build) -> Build:
    """A worker needs neither the list of benchmarks nor what the settings have cached."""
    suite = replace(build.suite, benchmarks={})
    return replace(build, suite=suite, settings=replace(build.settings))
