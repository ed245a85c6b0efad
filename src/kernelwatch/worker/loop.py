"""The worker process: measures the cases it is sent, and says why when it cannot."""

import contextlib
import faulthandler
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from kernelwatch.measure.rank_placement import rank_environ
from kernelwatch.model.messages import Call, Failure, Reply, Request, Target
from kernelwatch.store.evidence import Record, System
from kernelwatch.worker.pinning import absent_from_commit, pin
from kernelwatch.worker.suites.instance import (
    CaptureFailed,
    Instance,
    InstanceFactory,
    Skipped,
    Suite,
    WrongOutput,
)
from kernelwatch.worker.system import current_system
from kernelwatch.worker.timers import host as host_case

if TYPE_CHECKING:
    from kernelwatch.worker.timers.distributed import Rank
    from kernelwatch.worker.timers.graph import DeviceTimer


def work(jobs: Connection, open_suite: Callable[[Target], Suite]) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    target, folder = jobs.recv()
    os.environ.update(target.environ)
    if target.seat is not None:
        os.environ.update(rank_environ(target.seat))
    pin(target.pins)
    worker = _Worker(target, open_suite(target))
    while True:
        message = jobs.recv()
        os.chdir(getattr(message, "cache_folder", None) or folder)
        answer = worker.call(message) if isinstance(message, Call) else worker.measure(message)
        sys.stdout.flush()
        sys.stderr.flush()
        jobs.send(answer)


class _Worker:
    def __init__(self, target: Target, suite: Suite) -> None:
        self._target = target
        self._suite = suite
        self._device_timer: DeviceTimer | None = None
        self._rank: Rank | None = None

    def system(self) -> System:
        return current_system()

    def gpu_count(self) -> int:
        import torch

        return torch.cuda.device_count()

    def describe(self) -> list[dict[str, Any]]:
        return self._suite.describe()

    def fill_cache(self, benchmark: str, folder: str) -> None:
        self._suite.fill_cache(benchmark, folder)

    def call(self, call: Call) -> Any:
        try:
            return getattr(self, call.method)(*call.arguments)
        except (Exception, SystemExit) as error:
            return self._explain(error)

    def measure(self, request: Request) -> Reply:
        case = request.case
        record = Record(case.benchmark, case.params, case.version)
        made: list[Instance] = []
        try:
            self._join_ranks()
            factory = self._suite.factory(case.benchmark, case.index, request.cache_folder)

            def make() -> Instance:
                made.append(factory())
                if len(made) == 1:
                    _forbid_triton_interpreter()
                return made[-1]

            measured = self._measure(record, make, request)
            if _forbid_triton_interpreter():
                # The call itself loaded it.
                measured = self._measure(record, make, request)
            record = measured
            _tear_down(made)
            if self._rank is not None:
                record = self._rank.without_leftovers(record)
        except CaptureFailed:
            return Reply(record, retire=True, capture_failed=True)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(Exception):
                _tear_down(made)
            failure = self._explain(error)
            if failure.absent:
                return Reply(replace(record, status="skipped", reason=failure.reason))
            # After a fault nothing in this process can be trusted, the CUDA context least of all.
            return Reply(
                replace(record, status="failed", reason=failure.reason, values={}),
                retire=True,
                out_of_memory=type(error).__name__ == "OutOfMemoryError",
            )
        # The profiler that names an uncaptured call's kernels slows every later launch.
        return Reply(record, retire=record.method == "events")

    def _join_ranks(self) -> None:
        if self._target.seat is not None and self._rank is None:
            from kernelwatch.worker.timers.distributed import Rank

            self._rank = Rank(self._target.seat, on_gpu=self._target.gpu_uuid is not None)

    def _measure(self, record: Record, make: InstanceFactory, request: Request) -> Record:
        if self._rank is not None:
            return self._rank.measure(record, make, request)
        if self._target.gpu_uuid is None or request.case.alone:
            if request.case.timed:
                host_case.steady_malloc()
            return host_case.measure(record, make, request.case.timed, None)
        import torch

        from kernelwatch.worker.timers.graph import DeviceTimer

        if self._device_timer is None:
            self._device_timer = DeviceTimer(self._target.gpu_uuid)
        if request.case.timed and request.method != "host":
            # A collection in the middle of a capture or a timed call would spoil it.
            gc.disable()
            try:
                measured = self._device_timer.measure(record, make, request)
            finally:
                gc.enable()
            if measured is not None:
                return measured
        return host_case.measure(record, make, request.case.timed, torch.cuda.synchronize)

    def _explain(self, error: BaseException) -> Failure:
        if isinstance(error, Skipped | self._suite.skip_error):
            return Failure(str(error) or "skipped by the benchmark", absent=True)
        if absent := absent_from_commit(error, list(self._target.pins)):
            return Failure(absent, absent=True)
        if isinstance(error, WrongOutput):
            return Failure(f"wrong output: {error}")
        traceback.print_exception(error)
        first_line = str(error).strip().partition("\n")[0]
        return Failure(f"{type(error).__name__}: {first_line}".rstrip(": "))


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
