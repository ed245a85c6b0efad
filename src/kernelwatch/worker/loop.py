"""The worker process: measures the cases it is sent, and says why when it cannot."""

import contextlib
import faulthandler
import functools
import importlib
import math
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from kernelwatch.errors import CROWDED_OUT
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.limits import MOST_LIMIT_SHARE, cut_message
from kernelwatch.model.outputs import Outputs
from kernelwatch.model.record import WRONG_OUTPUT, System, TimerName
from kernelwatch.model.sample import Failure, NoAnswer, Sample, Skip
from kernelwatch.model.tasks import Result, Time, Trace
from kernelwatch.worker import accelerators, turns
from kernelwatch.worker.compile_caches import separate_caches
from kernelwatch.worker.libraries import LoadedLibraries
from kernelwatch.worker.messages import Call, Reply, Turn, WorkerSpec
from kernelwatch.worker.outputs.audit import Audit
from kernelwatch.worker.pinning import absent_from_commit, pin
from kernelwatch.worker.preloading.watch import ImportWatch
from kernelwatch.worker.process_state import ProcessState, clocks, forget_compiled_graphs
from kernelwatch.worker.suites.asv_classes import ClassLoader
from kernelwatch.worker.suites.instance import (
    Instance,
    InstanceFactory,
    Loader,
    Roles,
    Skipped,
    TooLate,
    WrongOutput,
)
from kernelwatch.worker.suites.paths import note_place
from kernelwatch.worker.system import current_system
from kernelwatch.worker.timers.host import HostTimer
from kernelwatch.worker.timers.timer import NotTimeable, Timer, Unsuitable
from kernelwatch.worker.tuning import inductor_tuner, triton_tuner
from kernelwatch.worker.tuning.choices import Choices

if TYPE_CHECKING:
    from kernelwatch.worker.inspector import Inspector
    from kernelwatch.worker.timers.distributed import DistributedTimer


Message = Call | Time | Trace


def work(jobs: Connection) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    spec, folder, notes = jobs.recv()

    def ask(request: Turn) -> None:
        jobs.send(request)
        jobs.recv()

    if spec.takes_turns:
        turns.share(ask)
    serve(spec, folder, iter(jobs.recv, None), jobs.send, notes)


def serve(
    spec: WorkerSpec,
    folder: str,
    messages: Iterator[Message],
    send: Callable[[Any], object],
    notes: str | None = None,
) -> None:
    """Turns this process into a worker. Its imports go into the file `notes`."""
    os.environ.update(spec.environ)
    os.chdir(folder)
    pin(spec.build.tree, spec.build.suite.root)
    accelerators.make_jax_synchronous()
    choices = None
    if spec.cache is not None:
        separate_caches(spec.build, spec.cache)
        choices = Choices(spec.cache, spec.hardware)
        triton_tuner.install(choices)
        inductor_tuner.install(choices)
    imports = ImportWatch(notes, spec) if notes else None
    worker = _Worker(spec, _loader_for(spec), choices)
    message: Message | None = next(messages)

    def answer() -> Case | None:
        nonlocal message
        assert message is not None
        os.chdir(getattr(message, "cache_folder", None) or folder)
        result = worker.call(message) if isinstance(message, Call) else worker.run(message)
        turns.give_back()
        sys.stdout.flush()
        sys.stderr.flush()
        if imports is not None:
            imports.report(is_of_a_case=not isinstance(message, Call))
        send(result)
        return getattr(message := next(messages, None), "case", None)

    while isinstance(message, Call):
        answer()
    if message is not None:
        worker.begin(message, answer)


def _loader_for(spec: WorkerSpec) -> Loader:
    note_place(spec.build.suite)
    if spec.script is None:
        return ClassLoader(spec.build)
    from kernelwatch.worker.suites.scripts.loader import ScriptLoader

    return ScriptLoader(spec.build, spec.script)


class UnknownGpu(Exception):
    pass


class _Worker:
    def __init__(self, spec: WorkerSpec, loader: Loader, choices: Choices | None = None) -> None:
        self._spec = spec
        self._loader = loader
        self._choices = choices
        self._libraries = LoadedLibraries(spec.build.tree.pins)
        self._state = ProcessState({*spec.build.settings.packages, *spec.build.tree.pins})
        self._bound_to, self._clocks, self._has_loaded_cupti = "", clocks(), False

    def system(self) -> System:
        return current_system()

    def gpu_count(self) -> int:
        import torch

        return torch.cuda.device_count()

    def describe(self) -> list[Benchmark]:
        if self._choices is not None:
            self._choices.is_listing = True
        return self._loader.describe()

    def fill_cache(self, benchmark: str, folder: str) -> None:
        self._loader.fill_cache(benchmark, folder)

    def call(self, call: Call) -> Any:
        try:
            return getattr(self, call.method)(*call.arguments)
        except (Exception, SystemExit) as error:
            return self._explain(error)

    def begin(self, first: Time | Trace, serve: Callable[[], Case | None]) -> None:
        if isinstance(first, Trace) and not first.profiler:
            # Before a script loads its kernels. Should it fail, the case will say so.
            with contextlib.suppress(Exception):
                _ = self._inspector
        self._loader.at_cases(first.case, serve)

    def run(self, task: Time | Trace) -> Reply:
        forget_compiled_graphs()
        if self._choices is not None:
            self._choices.begin_case(task.case, isinstance(task, Trace) or not task.is_rehearsal)
        reply = self._answer(task)
        retire = self._state.has_changed() or reply.retire
        return replace(reply, retire=retire, bound_to=self._bound_to)

    def _answer(self, task: Time | Trace) -> Reply:
        made: list[Instance] = []
        answer: Sample | Unsuitable | NoAnswer
        is_out_of_memory = False
        try:
            if isinstance(task, Trace):
                return Reply(Result(self._inspect(task, made)))
            answer = self._measure(task, made)
        except TooLate:
            return Reply(Result(Sample()), retire=True, is_too_late=True)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(Exception):
                _tear_down(made)
            answer = self._explain(error)
            is_out_of_memory = type(error).__name__ == "OutOfMemoryError"
            if is_out_of_memory and self._shares_the_gpu(task):
                answer = Failure(f"{CROWDED_OUT}\n{answer.reason}")
        if isinstance(answer, Unsuitable):
            return Reply(Result(Sample()), retire=True, ask_again_with=answer.instead)
        libraries = {} if isinstance(answer, Skip) else self._libraries.versions()
        # After a fault nothing in this process can be trusted, the CUDA context least of all.
        retire = isinstance(answer, Failure)
        return Reply(Result(answer, libraries), retire, out_of_memory=is_out_of_memory)

    def _shares_the_gpu(self, task: Time | Trace) -> bool:
        """Only a case that is being timed in one process is meant to have the GPU to itself."""
        is_alone = isinstance(task, Time) and not task.is_rehearsal and self._distributed is None
        if not (is_alone and self._spec.gpu_uuid):
            return False
        from kernelwatch.worker.cuda.nvml import GpuMonitor

        return bool(GpuMonitor(self._spec.gpu_uuid).state().other_processes)

    def _measure(self, task: Time, made: list[Instance]) -> Sample | Unsuitable:
        make = self._factory(task, made)
        if self._distributed is None and self._is_on_gpu(task):
            # Before a script makes its inputs, which must be on the timers' stream.
            _ = self._gpu_timers
            self._state.has_changed()

        def time() -> Sample | Unsuitable:
            if task.is_rehearsal or not task.case.benchmark.is_timed:
                return self._time(make, task)
            if self._spec.script is not None:
                # The script's function made these inputs before anything could seed it.
                make().teardown()
            audit = Audit(make, task, self._spec.rank.rank if self._spec.rank else None)
            # The call itself may have loaded it.
            if _forbid_triton_interpreter():
                audit.make().call()
            if not isinstance(sample := self._time(audit.make, task), Sample):
                return sample
            for name, now in clocks().items():
                if self._clocks.get(name, now) is not now:
                    raise NotTimeable(f"the case replaces {name}, which the timers rely on")
            is_undeclared = made[-1].attribute("mutates") is None
            _tear_down(made)
            outputs = audit.after(sample)
            _require_possible(sample, outputs, task)
            restored = audit.roles.overwritten if is_undeclared else ()
            wanted = outputs if task.wants_outputs else None
            return replace(sample, outputs=wanted, restored=restored or None)

        sample = self._loader.at_call(time)
        if self._spec.gpu_uuid is None and (user := accelerators.unknown_gpu_in_use()):
            raise UnknownGpu(
                f"the case uses {user}, which kernelwatch cannot wait for here, and its result "
                "would be filed under the CPU"
            )
        if isinstance(sample, Unsuitable):
            with contextlib.suppress(Exception):
                _tear_down(made)
            return sample
        _tear_down(made)
        if self._choices is not None and self._choices.met:
            sample = replace(sample, choices=tuple(self._choices.met))
        return self._distributed.without_leftovers(sample) if self._distributed else sample

    def _inspect(self, task: Trace, made: list[Instance]) -> Inspection:
        if task.profiler:
            from kernelwatch.worker.inspector import call_for_profiler

            make = self._factory(task, made)
            inspection = self._loader.at_call(lambda: call_for_profiler(make))
        elif isinstance(inspector := self._inspector, Inspection):
            inspection = inspector
        else:
            if task.timed_by == "events":
                inspector.leave_the_default_stream()
            make = self._factory(task, made)

            inspection = self._loader.at_call(lambda: inspector.inspect(make, task))
            _tear_down(made)
            inspector.end_case()
        _tear_down(made)
        return inspection

    def _factory(self, task: Time | Trace, made: list[Instance]) -> InstanceFactory:
        # Before the benchmark is imported, which may already need its process group.
        _ = self._distributed
        suite = self._spec.build.suite.folder.name
        if self._spec.script is None:
            importlib.import_module(suite)
        # What has been set so far holds for every case that this process could get.
        self._state.has_changed()
        try:
            factory = self._loader.factory(task.case, task.cache_folder)
        finally:
            if self._state.has_changed():
                module = task.case.benchmark.name
                while "." in module and f"{suite}.{module}" not in sys.modules:
                    module = module.rpartition(".")[0]
                self._bound_to = f"{module}."

        def make() -> Instance:
            turns.take_if_libraries_tune()
            made.append(factory())
            turns.take_if_libraries_tune()
            if isinstance(task, Trace):
                made[-1].roles = Roles(overwritten=task.restored)
            if len(made) == 1:
                _forbid_triton_interpreter()
            return made[-1]

        return make

    def _time(self, make: InstanceFactory, task: Time) -> Sample | Unsuitable:
        if self._distributed is not None:
            return self._distributed.measure(make, task)
        benchmark = task.case.benchmark
        if not self._is_on_gpu(task):
            with turns.alone():
                return HostTimer(synchronize=None).measure(make, task)
        first = task.calibration.timer or next(iter(self._gpu_timers))
        if first == "graph" and (self._loader.shares_inputs or benchmark.recorded_calls):
            # Only this timer sets the cache up for each call. A graph would find shared inputs
            # there, and would let calls overlap that did not in the recorded run.
            first, self._has_loaded_cupti = "cupti", True
        elif first != "cupti" and self._has_loaded_cupti:
            raise TooLate
        name = first if benchmark.is_timed else "host"
        while True:
            # The graph timer takes its turns itself, and prepares between them.
            with contextlib.nullcontext() if name == "graph" else turns.alone():
                answer = self._gpu_timers[name].measure(make, task)
            if not isinstance(answer, Unsuitable) or answer.spoiled_the_process:
                return answer
            name = answer.instead

    def _is_on_gpu(self, task: Time) -> bool:
        return self._spec.gpu_uuid is not None and not task.case.benchmark.measures_its_process

    @functools.cached_property
    def _inspector(self) -> "Inspector | Inspection":
        """Where there can be no inspector, this is the answer for every case."""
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
        if self._spec.rank is None:
            return None
        from kernelwatch.worker.timers.distributed import DistributedTimer

        on_gpu = self._spec.gpu_uuid is not None and accelerators.torch_build() != "cpu"
        return DistributedTimer(self._spec.rank, on_gpu)

    @functools.cached_property
    def _gpu_timers(self) -> dict[TimerName, Timer]:
        """The first is tried first."""
        assert self._spec.gpu_uuid is not None
        host = HostTimer(accelerators.gpu_wait())
        if accelerators.torch_build() == "rocm":
            return {"host": host}
        from kernelwatch.worker.timers.activities import CuptiTimer

        if accelerators.torch_build() != "cuda":
            from kernelwatch.worker.timers.plain_device import PlainDevice

            return {"cupti": CuptiTimer(PlainDevice(self._spec.gpu_uuid)), "host": host}
        from kernelwatch.worker.timers.device import Device
        from kernelwatch.worker.timers.events import EventsTimer
        from kernelwatch.worker.timers.graph import GraphTimer

        device = Device(self._spec.gpu_uuid)
        return {
            "graph": GraphTimer(device),
            "events": EventsTimer(device),
            "cupti": CuptiTimer(device),
            "host": host,
        }

    def _explain(self, error: BaseException) -> NoAnswer:
        if isinstance(error, Skipped | self._loader.skip_error):
            return Skip(str(error) or "skipped by the benchmark")
        if absent := absent_from_commit(error, list(self._spec.build.tree.pins)):
            return Skip(absent)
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


def _require_possible(sample: Sample, outputs: Outputs, task: Time) -> None:
    """The declared work may be what is wrong, so outputs that show the work save the time."""
    share = 100 * sample.values.get("limit_time", 0) / (sample.values["value"] or math.inf)
    is_done = outputs.is_checked or any((each.reacts or 0) > 0.5 for each in outputs.arrays[:1])
    if share > MOST_LIMIT_SHARE and task.wants_outputs and not is_done:
        raise NotTimeable(
            f"it ran at {share:.0f}% of this GPU's limit for its `bytes_moved` and `flops`, and no "
            "output shows that the work was done"
        )


def _tear_down(instances: list[Instance]) -> None:
    while instances:
        instances.pop().teardown()


def _forbid_triton_interpreter() -> bool:
    """Triton loads its interpreter only to use it. Returns whether it was still allowed."""
    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None or interpreter.InterpretedFunction.run is _refuse_to_interpret:
        return False
    interpreter.InterpretedFunction.run = _refuse_to_interpret
    return True


def _refuse_to_interpret(*arguments: Any, **keywords: Any) -> None:
    raise Skipped("TRITON_INTERPRET is set, and the interpreter is never timed")
