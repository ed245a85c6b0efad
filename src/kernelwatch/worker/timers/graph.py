"""Measures one `time_` case on a GPU: every metric from one set of instances."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from kernelwatch.model.messages import Request
from kernelwatch.store.evidence import Record
from kernelwatch.worker.cuda import limits
from kernelwatch.worker.cuda import spans as timers
from kernelwatch.worker.cuda.allocations import CallMemory, requested_bytes, watch_call
from kernelwatch.worker.cuda.graphs import GraphPool
from kernelwatch.worker.cuda.launches import launches_in, profiled_launches
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import Rotation, gpu_tensors, instances_wanted, l2_bytes
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, verify

# A rotation this much larger than L2 evicts its own start; a smaller one needs a flush.
_SELF_EVICTING = 8
_PLANNING_REPLAYS = 3


class DeviceTimer:
    """One per process. From its creation on, the process works on a stream of its own."""

    def __init__(self, gpu_uuid: str) -> None:
        # Capture needs a side stream, and autograd needs `setup` to have run on the same one.
        torch.cuda.set_stream(torch.cuda.Stream())
        self._monitor = GpuMonitor(gpu_uuid)
        self._graphs = GraphPool()
        self._flush = timers.l2_flusher()
        self._flush()

    def measure(self, record: Record, make: InstanceFactory, request: Request) -> Record | None:
        """`record` filled in, or None if the code launches nothing. May raise CaptureFailed."""
        self._graphs.trim()
        rotation = Rotation()
        first = make()
        rotation.add(first)
        first.call()
        torch.cuda.synchronize()
        verify(first)

        rotation.restore()
        try:
            memory = watch_call(first.call)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception:
            # Legal in asv, which runs `setup` before every call.
            return self._measure_single_use(record, make, request)
        record = _with_work(record, first, memory)
        if request.method != "events":
            return self._measure_graph(record, rotation, make, memory, request)

        def restored() -> Instance:
            rotation.restore()
            return first

        host_seconds = timers.host_seconds_per_call(rotation, rotation.restore)
        return self._measure_events(record, restored, host_seconds)

    def _measure_graph(
        self,
        record: Record,
        rotation: Rotation,
        make: InstanceFactory,
        memory: CallMemory,
        request: Request,
    ) -> Record | None:
        first = rotation.instances[0]
        rotation.restore()
        single = self._graphs.capture(first.call)
        launches = launches_in(single)
        if not launches:
            return None
        single.replay()
        input_bytes, touched = _fill(rotation, make, single.replay, record, memory, request.calls)
        calls = len(rotation.instances)

        # Whatever an instance does on its first call alone stays out of the graph.
        rotation.restore()
        for instance in rotation.instances:
            instance.call()
        restore = self._graphs.capture(rotation.restore).replay if rotation.mutates else _nothing
        restore()
        graph = self._graphs.capture(lambda: rotation.call_each(memory))
        graph.instantiate()
        flush = self._flush if calls * touched < _SELF_EVICTING * l2_bytes() else _nothing
        span, state = timers.median_span(
            lambda: (restore(), flush()), graph.replay, self._monitor, record.bound == "compute"
        )
        if first.attribute("mutates") is not None:
            # The class says that nothing else carries over, so the timed output must be right too.
            verify(rotation.instances[-1])
        warm = (input_bytes <= 0 and calls > 1) or rotation.shares_inputs()
        host_seconds = timers.host_seconds_per_call(rotation, restore)
        return replace(
            record,
            values={"value": [span / calls], "host_time": [host_seconds], **record.values},
            method="graph",
            calls=calls,
            cache="warm" if warm else "cold",
            launches=launches,
            gpu_states=(state,),
        )

    def _measure_single_use(
        self, record: Record, make: InstanceFactory, request: Request
    ) -> Record | None:
        if request.method != "events" and not launches_in(self._graphs.capture(make().call)):
            return None
        instance = make()
        record = _with_work(record, instance, watch_call(instance.call))
        instance = make()
        started = time.perf_counter()
        instance.call()
        return self._measure_events(record, make, time.perf_counter() - started)

    def _measure_events(
        self, record: Record, ready_instance: Callable[[], Instance], host_seconds: float
    ) -> Record:
        ready: list[Instance] = []

        def prepare() -> None:
            ready.append(ready_instance())
            self._flush()
            # Long enough for the host to queue the whole call before the GPU starts on it.
            timers.hold_stream(min(2 * host_seconds + 2e-4, 0.02))

        span, state = timers.median_span(
            prepare, lambda: ready.pop().call(), self._monitor, record.bound == "compute"
        )
        return replace(
            record,
            values={"value": [span], "host_time": [host_seconds], **record.values},
            method="events",
            calls=1,
            cache="cold",
            launches=profiled_launches(ready_instance().call),
            gpu_states=(state,),
        )


def _fill(
    rotation: Rotation,
    make: InstanceFactory,
    replay: Callable[[], None],
    record: Record,
    memory: CallMemory,
    calls: int | None,
) -> tuple[int, float]:
    """Adds instances up to `calls`, if given. Returns the bytes that one holds, and touches.

    Their number shifts the result and lasts for the whole run, so it follows from the least of
    several timings: a single pause of the host must not decide it.
    """
    call_seconds = setup_seconds = math.inf
    for _ in range(0 if calls else _PLANNING_REPLAYS):
        rotation.restore()
        call_seconds = min(call_seconds, timers.span_seconds(replay))

    def another() -> Instance:
        nonlocal setup_seconds
        started = time.perf_counter()
        instance = make()
        setup_seconds = min(setup_seconds, time.perf_counter() - started)
        return instance

    before = requested_bytes()
    second = another()
    input_bytes = requested_bytes() - before
    touched = min(input_bytes + memory.output_bytes, record.bytes_moved or math.inf)
    held = 2 * (input_bytes + memory.output_bytes)
    instances = rotation.instances
    while len(instances) < (calls or instances_wanted(touched, held, call_seconds, setup_seconds)):
        rotation.add(second if len(instances) == 1 else another())
    return input_bytes, touched


def _with_work(record: Record, instance: Instance, memory: CallMemory) -> Record:
    """Adds the work that the case declares, and the least time that this GPU needs for it."""
    bytes_moved, flops = instance.attribute("bytes_moved"), instance.attribute("flops")
    moving = float(bytes_moved) / limits.copy_bandwidth() if bytes_moved else 0.0
    dtype = limits.arithmetic_dtype(gpu_tensors(instance))
    computing = float(flops) / limits.matmul_rate(dtype) if flops else 0.0
    values = {"peak_memory": [float(memory.peak_bytes)]}
    if moving or computing:
        values["limit_time"] = [max(moving, computing)]
    return replace(
        record,
        values=values,
        bytes_moved=float(bytes_moved) if bytes_moved else None,
        flops=float(flops) if flops else None,
        bound="compute" if computing > moving else "memory",
        load="burst",
    )


def _nothing() -> None:
    pass
