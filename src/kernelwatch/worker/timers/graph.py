"""Replays a CUDA graph of many calls, each on inputs of its own. The most exact timer."""

import contextlib
import math
import time
from dataclasses import replace

import torch

from kernelwatch.model.outputs import Outputs
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker import turns
from kernelwatch.worker.cuda import bursts, spans
from kernelwatch.worker.cuda.allocations import CallMemory, requested_bytes
from kernelwatch.worker.cuda.call_work import work_of
from kernelwatch.worker.cuda.cupti import Cupti, CuptiError
from kernelwatch.worker.cuda.graphs import CaptureFailed
from kernelwatch.worker.cuda.launches import has_l2_window, launches_in
from kernelwatch.worker.cuda.rotation import Rotation, instances_wanted, l2_bytes
from kernelwatch.worker.outputs.probe import CallFailed, Probe
from kernelwatch.worker.outputs.replays import audit_replay
from kernelwatch.worker.repeated_calls import RepeatedCalls, is_a_fault_of_the_gpu
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, WrongOutput
from kernelwatch.worker.timers.device import Device, FirstCalls, sample_of_work
from kernelwatch.worker.timers.host_time import host_values
from kernelwatch.worker.timers.timer import Unsuitable, without_collection

# A rotation this much larger than L2 evicts its own start; a smaller one needs a flush.
_SELF_EVICTING = 8
_PLANNING_REPLAYS, _LONG_SECONDS = 3, 1e-3
# A pause of the host looks like work on another stream, but not so many times in a row.
_CONFIRMATIONS = 4


class _OnlyOneInstance(Exception):
    """A second `setup` fails before the first one's `teardown`, as asv never asks it of a class."""


class GraphTimer:
    def __init__(self, device: Device) -> None:
        self._device, self._graphs = device, device.graphs

    @without_collection()
    def measure(self, make: InstanceFactory, task: Time) -> Sample | Unsuitable:
        first = self._device.first_calls(make)
        try:
            if task.calibration.timer is None and _seems_to_leave_work_behind(first):
                keeps_to_one = _uses_other_streams(first.calls) is False
                return Unsuitable("graph" if keeps_to_one else "cupti", spoiled_the_process=True)
            if first.memory is not None:
                return self._measure(first.calls, make, first.memory, task)
            instance = first.calls.ready()
            launches = launches_in(self._graphs.capture(instance.call))
        except CaptureFailed:
            # Most likely it waits for the GPU. Events would time the host's waking up as well.
            return Unsuitable("cupti" if _has_cupti() else "events", spoiled_the_process=True)
        except _OnlyOneInstance:
            return Unsuitable(instead="events", spoiled_the_process=True)
        except CallFailed as failure:
            raise failure.__cause__ or failure from None
        instance.teardown()
        return Unsuitable(instead="events" if launches else "host")

    def _measure(
        self, checked: RepeatedCalls, make: InstanceFactory, memory: CallMemory, task: Time
    ) -> Sample | Unsuitable:
        first = checked.instance
        checked.restore()
        single = self._graphs.capture(first.call)
        launches = launches_in(single)
        if not launches:
            first.teardown()
            return Unsuitable(instead="host")
        single.replay()
        call_seconds, is_planned = math.inf, task.calibration.calls and task.calibration.bound
        with contextlib.nullcontext() if is_planned else turns.alone():
            sample = replace(sample_of_work(task, first, memory), launches=launches)
            for _ in range(0 if task.calibration.calls else _PLANNING_REPLAYS):
                checked.restore()
                call_seconds = min(call_seconds, spans.span_seconds(single.replay))
        # The checked instance stays out: it lies among whatever the benchmark keeps in caches.
        with self._graphs.placing_inputs():
            planned = task.calibration.calls
            rotation, input_bytes, touched = _fill(make, sample, memory, call_seconds, planned)
        calls = len(rotation.instances)

        # Whatever an instance does on its first call alone stays out of the graph.
        rotation.restore()
        torch.cuda.synchronize()
        probe = Probe(rotation.instances[-1])
        calls_of = [*(instance.call for instance in rotation.instances[:-1]), probe.call]
        for call in calls_of:
            call()
        restore = self._graphs.capture(rotation.restore).replay if rotation.mutates else _nothing
        restore()
        # Each call's results stay alive, so that the next writes to memory of its own.
        graph = self._graphs.capture(lambda: [(c(), memory.occupy_discarded()) for c in calls_of])
        graph.instantiate()
        flush = self._device.flush if calls * touched < _SELF_EVICTING * l2_bytes() else _nothing

        pins_lines = self._device.has_l2_set_aside or has_l2_window(single)

        def prepare() -> None:
            if pins_lines:
                spans.unpin_lines()
            restore()
            flush()

        is_compute_bound = sample.calibration.bound == "compute"
        with turns.alone():
            monitor = self._device.monitor
            self._device.wait_until_quiet()
            span, state = spans.median_span(prepare, graph.replay, monitor, is_compute_bound)
            if turns.is_shared() and not is_compute_bound and monitor.is_slowed(state):
                # Other workers' preparations may have drawn the power.
                bursts.rest(2)
                span, state = spans.median_span(prepare, graph.replay, monitor, is_compute_bound)
        try:
            restore()
            graph_error = audit_replay(probe, graph.replay, task.wants_outputs)
        except WrongOutput:
            # The graph may lack work that is too short for the first look to have noticed.
            if not _uses_other_streams(checked):
                raise
            return Unsuitable(instead="cupti", spoiled_the_process=True)
        warm = (input_bytes <= 0 and calls > 1) or rotation.shares_inputs()

        def restored_calls() -> list[bursts.Action]:
            restore()
            return [instance.call for instance in rotation.instances]

        def eager_seconds() -> float:
            restore()
            self._device.flush()
            spans.hold_stream(2 * on_the_host["host_time"] + 2e-4)
            return spans.span_seconds(rotation.instances[0].call)

        looks = 0 if not task.wants_outputs else 1 if span / calls > _LONG_SECONDS else 3
        with turns.alone():
            on_the_host = host_values(restored_calls, task.wants_pace)
            eager = min((eager_seconds() for _ in range(looks)), default=None)
        return replace(
            sample,
            values={"value": span / calls, **on_the_host, **sample.values},
            calibration=Calibration("graph", calls, sample.calibration.bound),
            cache="warm" if warm else "cold",
            gpu_state=state,
            outputs=Outputs(graph_error=graph_error, eager_seconds=eager),
        )


def _seems_to_leave_work_behind(first: FirstCalls) -> bool:
    """A graph would leave out work on another stream. A trace later finds what this misses."""
    if not first.outlasted_the_stream:
        return False
    with turns.alone():
        return all(
            spans.surely_outlasts_the_stream(lambda: first.calls.ready().call)
            for _ in range(_CONFIRMATIONS)
        )


def _has_cupti() -> bool:
    try:
        return bool(Cupti(on_callback=lambda *_: None))
    except CuptiError:
        return False


def _uses_other_streams(calls: RepeatedCalls) -> bool | None:
    """Returns None if CUPTI cannot tell. Asking leaves the process unfit for a graph."""
    try:
        cupti = Cupti(on_callback=lambda *_: None)
        of_the_call, _ = work_of(cupti, calls.ready().call)
        of_the_stream, _ = work_of(cupti, lambda: spans.hold_stream(1e-6))
    except CuptiError:
        return None
    return bool({each.stream for each in of_the_call} - {each.stream for each in of_the_stream})


def _fill(
    make: InstanceFactory,
    sample: Sample,
    memory: CallMemory,
    call_seconds: float,
    calls: int | None,
) -> tuple[Rotation, int, float]:
    """Makes `calls` instances, if given. Also returns the bytes that one holds, and touches.

    Their number shifts the result and lasts for the whole run, so it follows from the least of
    several timings: a single pause of the host must not decide it.
    """
    setup_seconds = math.inf

    def another() -> Instance:
        nonlocal setup_seconds
        started = time.perf_counter()
        instance = make()
        setup_seconds = min(setup_seconds, time.perf_counter() - started)
        return instance

    rotation, before = Rotation(), requested_bytes()
    try:
        first = another()
    except Exception as error:
        if is_a_fault_of_the_gpu(error):
            raise
        raise _OnlyOneInstance from error
    input_bytes = requested_bytes() - before
    rotation.add(first)
    touched = min(input_bytes + memory.output_bytes, sample.work.get("bytes_moved", math.inf))
    sizes = touched, 2 * (input_bytes + memory.output_bytes), len(sample.launches or ())
    while len(rotation.instances) < (
        calls or instances_wanted(*sizes, call_seconds, setup_seconds)
    ):
        rotation.add(another())
        if rotation.shares_what_it_overwrites():
            # It could not be restored between two calls of one graph.
            rotation = Rotation()
            rotation.add(first)
            break
    return rotation, input_bytes, touched


def _nothing() -> None:
    pass
