"""The worker process: measures the cases it is sent, and says why when it cannot."""

import contextlib
import faulthandler
import functools
import itertools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from kernelwatch.model.case import Benchmark
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.limits import cut_message
from kernelwatch.model.messages import Call, Failure, Inspect, Measure, Reply, Target, new_record
from kernelwatch.model.record import WRONG_OUTPUT, Record, System, TimerName
from kernelwatch.worker import accelerators
from kernelwatch.worker.arrays import may_overwrite_unsaid, overwritten
from kernelwatch.worker.installed_files import installed_hash
from kernelwatch.worker.libraries import LoadedLibraries
from kernelwatch.worker.pinning import absent_from_commit, pin
from kernelwatch.worker.preloading.watch import ImportWatch
from kernelwatch.worker.suites.asv_classes import AsvSuite
from kernelwatch.worker.suites.instance import (
    Instance,
    InstanceFactory,
    Skipped,
    Suite,
    WrongOutput,
)
from kernelwatch.worker.system import current_system
from kernelwatch.worker.timers.host import HostTimer
from kernelwatch.worker.timers.timer import NotTimeable, Timer, Unsuitable

if TYPE_CHECKING:
    from kernelwatch.worker.inspector import Inspector
    from kernelwatch.worker.timers.distributed import DistributedTimer


_LONGEST_EXTRA_CALL_SECONDS = 0.5

Message = Call | Measure | Inspect


def work(jobs: Connection) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    target, folder, notes = jobs.recv()
    serve(target, folder, iter(jobs.recv, None), jobs.send, notes)


def serve(
    target: Target,
    folder: str,
    messages: Iterator[Message],
    send: Callable[[Any], object],
    notes: str | None = None,
) -> None:
    """Turns this process into a worker for the target. Its imports go into the file `notes`."""
    os.environ.update(target.environ)
    os.chdir(folder)
    pin(target.pins)
    accelerators.make_jax_synchronous()
    imports = ImportWatch(notes, target) if notes else None
    worker = _Worker(target, _open_suite(target))
    first = next(messages)

    def answer_all() -> None:
        for message in itertools.chain([first], messages):
            os.chdir(getattr(message, "cache_folder", None) or folder)
            result = worker.call(message) if isinstance(message, Call) else worker.run(message)
            sys.stdout.flush()
            sys.stderr.flush()
            if imports is not None:
                imports.report()
            send(result)

    if isinstance(first, Call):
        answer_all()
    else:
        worker.begin(first, answer_all)


def _open_suite(target: Target) -> Suite:
    if target.script is None:
        return AsvSuite(target)
    from kernelwatch.worker.suites.scripts.suite import ScriptSuite

    return ScriptSuite(target)


class UnknownGpu(Exception):
    pass


class _Worker:
    def __init__(self, target: Target, suite: Suite) -> None:
        self._target = target
        self._suite = suite
        self._libraries = LoadedLibraries(target.pins)

    def system(self) -> System:
        return current_system()

    def gpu_count(self) -> int:
        import torch

        return torch.cuda.device_count()

    def describe(self) -> list[Benchmark]:
        return self._suite.describe()

    def installed_hash(self, packages: list[str]) -> str | None:
        return installed_hash(packages, self._target.pins)

    def fill_cache(self, benchmark: str, folder: str) -> None:
        self._suite.fill_cache(benchmark, folder)

    def call(self, call: Call) -> Any:
        try:
            return getattr(self, call.method)(*call.arguments)
        except (Exception, SystemExit) as error:
            return self._explain(error)

    def begin(self, first: Measure | Inspect, serve: Callable[[], None]) -> None:
        if isinstance(first, Inspect) and "counters" not in first.wanted:
            # Before a script loads its kernels. Should it fail, the case will say so.
            with contextlib.suppress(Exception):
                _ = self._inspector
        self._suite.at_benchmark(first.case.benchmark, serve)

    def run(self, request: Measure | Inspect) -> Reply:
        made: list[Instance] = []
        try:
            if isinstance(request, Inspect):
                return self._inspect(request, made)
            reply = self._measure(request, made)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(Exception):
                _tear_down(made)
            failure = self._explain(error)
            # After a fault nothing in this process can be trusted, the CUDA context least of all.
            reply = Reply(
                failure.record(request.case),
                retire=not failure.absent,
                out_of_memory=type(error).__name__ == "OutOfMemoryError",
            )
        if reply.record.status == "skipped":
            return reply
        system = System(libraries=self._libraries.versions())
        return replace(reply, record=replace(reply.record, system=system))

    def _measure(self, request: Measure, made: list[Instance]) -> Reply:
        make = self._factory(request, made)
        if self._distributed is None and self._is_on_gpu(request):
            # Before a script makes its inputs, which must be on the timers' stream.
            _ = self._gpu_timers

        def time() -> Record | Unsuitable:
            record = self._time(make, request)
            if not isinstance(record, Unsuitable) and _forbid_triton_interpreter():
                # The call itself loaded it.
                record = self._time(make, request)
            if isinstance(record, Record) and _reuses_inputs_on_the_host(record, request, made):
                return replace(record, overwrites=self._overwritten(make, made))
            return record

        record = self._suite.at_call(time)
        if self._target.gpu_uuid is None and (user := accelerators.unknown_gpu_in_use()):
            raise UnknownGpu(
                f"the case uses {user}, which kernelwatch cannot wait for here, and its result "
                "would be filed under the CPU"
            )
        if isinstance(record, Unsuitable):
            with contextlib.suppress(Exception):
                _tear_down(made)
            return Reply(new_record(request.case), retire=True, ask_again_with=record.instead)
        _tear_down(made)
        return Reply(self._distributed.without_leftovers(record) if self._distributed else record)

    def _inspect(self, request: Inspect, made: list[Instance]) -> Reply:
        record = new_record(request.case)
        if "counters" in request.wanted:
            from kernelwatch.worker.inspector import call_for_profiler

            make = self._factory(request, made)
            inspection = self._suite.at_call(lambda: call_for_profiler(make))
        elif isinstance(inspector := self._inspector, Inspection):
            inspection = inspector
        else:
            if request.timed_by == "events":
                inspector.leave_the_default_stream()
            make = self._factory(request, made)

            def look() -> tuple[Inspection, tuple[str, ...] | None]:
                traced = inspector.inspect(make, request)
                is_first_look = request.case.benchmark.is_timed and not request.wanted
                return traced, self._overwritten(make, made) if is_first_look else None

            inspection, overwrites = self._suite.at_call(look)
            record = replace(record, overwrites=overwrites)
            _tear_down(made)
            inspector.end_case()
        _tear_down(made)
        return Reply(record, inspection=inspection)

    def _overwritten(self, make: InstanceFactory, made: list[Instance]) -> tuple[str, ...] | None:
        """Not for ranks, which must all make the same calls."""
        if self._target.seat is not None or not may_overwrite_unsaid(made[-1]):
            return None
        _tear_down(made)
        return overwritten(make, accelerators.gpu_wait() if self._target.gpu_uuid else lambda: None)

    def _factory(self, request: Measure | Inspect, made: list[Instance]) -> InstanceFactory:
        # Before the benchmark is imported, which may already need its process group.
        _ = self._distributed
        factory = self._suite.factory(request.case, request.cache_folder)

        def make() -> Instance:
            made.append(factory())
            if len(made) == 1:
                _forbid_triton_interpreter()
            return made[-1]

        return make

    def _time(self, make: InstanceFactory, request: Measure) -> Record | Unsuitable:
        """With the first timer that suits the case."""
        if self._distributed is not None:
            return self._distributed.measure(make, request)
        benchmark = request.case.benchmark
        if not self._is_on_gpu(request):
            return HostTimer(synchronize=None).measure(make, request)
        first = request.timer or next(iter(self._gpu_timers))
        name = first if benchmark.is_timed else "host"
        while True:
            answer = self._gpu_timers[name].measure(make, request)
            if not isinstance(answer, Unsuitable) or answer.spoiled_the_process:
                return answer
            name = answer.instead

    def _is_on_gpu(self, request: Measure) -> bool:
        return self._target.gpu_uuid is not None and not request.case.benchmark.measures_its_process

    @functools.cached_property
    def _inspector(self) -> "Inspector | Inspection":
        """Or the answer for every case, where there can be none."""
        if accelerators.torch_build() == "rocm":
            return Inspection(unknown="reading it takes an NVIDIA GPU")
        from kernelwatch.worker.cuda.cupti import CuptiError
        from kernelwatch.worker.inspector import Inspector

        try:
            return Inspector()
        except CuptiError as error:
            return Inspection(unknown=f"CUPTI is not available ({error})")

    @functools.cached_property
    def _distributed(self) -> "DistributedTimer | None":
        if self._target.seat is None:
            return None
        from kernelwatch.worker.timers.distributed import DistributedTimer

        on_gpu = self._target.gpu_uuid is not None and accelerators.torch_build() != "cpu"
        return DistributedTimer(self._target.seat, on_gpu)

    @functools.cached_property
    def _gpu_timers(self) -> dict[TimerName, Timer]:
        """The first is tried first."""
        assert self._target.gpu_uuid is not None
        host = HostTimer(accelerators.gpu_wait())
        if accelerators.torch_build() == "rocm":
            return {"host": host}
        from kernelwatch.worker.timers.activities import CuptiTimer

        if accelerators.torch_build() != "cuda":
            from kernelwatch.worker.timers.plain_device import PlainDevice

            return {"cupti": CuptiTimer(PlainDevice(self._target.gpu_uuid)), "host": host}
        from kernelwatch.worker.timers.device import Device
        from kernelwatch.worker.timers.events import EventsTimer
        from kernelwatch.worker.timers.graph import GraphTimer

        device = Device(self._target.gpu_uuid)
        return {
            "graph": GraphTimer(device),
            "events": EventsTimer(device),
            "cupti": CuptiTimer(device),
            "host": host,
        }

    def _explain(self, error: BaseException) -> Failure:
        if isinstance(error, Skipped | self._suite.skip_error):
            return Failure(str(error) or "skipped by the benchmark", absent=True)
        if absent := absent_from_commit(error, list(self._target.pins)):
            return Failure(absent, absent=True)
        if isinstance(error, UnknownGpu):
            return Failure(f"unknown GPU: {error}")
        if isinstance(error, NotTimeable):
            return Failure(f"not timed: {error}")
        if isinstance(error, WrongOutput):
            return Failure(f"{WRONG_OUTPUT}: {error}")
        # Piece by piece, so that a huge message does not push the frames out of the kept output.
        for piece in traceback.format_exception(error):
            sys.stderr.write(cut_message(piece.rstrip("\n")) + "\n")
        first_line = str(error).strip().partition("\n")[0]
        return Failure(f"{type(error).__name__}: {first_line}".rstrip(": "))


def _reuses_inputs_on_the_host(record: Record, request: Measure, made: list[Instance]) -> bool:
    """In a case's first process. asv's timer runs `setup` before every call, where there is one."""
    is_first = record.method == "host" and request.timer is None
    is_quick = is_first and record.values["value"][0] < _LONGEST_EXTRA_CALL_SECONDS
    return is_quick and made[-1].attribute("setup") is None


def _tear_down(instances: list[Instance]) -> None:
    while instances:
        instances.pop().teardown()


def _forbid_triton_interpreter() -> bool:
    """Triton loads its interpreter only to use it. True if it was loaded and still allowed."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None or interpreter.InterpretedFunction.run is _refuse_to_interpret:
        return False
    interpreter.InterpretedFunction.run = _refuse_to_interpret
    return True


def _refuse_to_interpret(*arguments: Any, **keywords: Any) -> None:
    raise Skipped("TRITON_INTERPRET is set, and the interpreter is never timed")
