"""Replays a CUDA graph of many calls, each on inputs of its own. The most exact timer."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from kernelwatch.model.messages import Measure
from kernelwatch.model.record import Record
from kernelwatch.worker.cuda import spans
from kernelwatch.worker.cuda.allocations import CallMemory, requested_bytes
from kernelwatch.worker.cuda.graphs import CaptureFailed
from kernelwatch.worker.cuda.launches import launches_in
from kernelwatch.worker.cuda.rotation import Rotation, instances_wanted, l2_bytes
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, verify
from kernelwatch.worker.timers.device import Device, record_of_work, without_collection
from kernelwatch.worker.timers.timer import Unsuitable

# A rotation this much larger than L2 evicts its own start; a smaller one needs a flush.
_SELF_EVICTING = 8
_PLANNING_REPLAYS = 3


class GraphTimer:
    def __init__(self, device: Device) -> None:
        self._device, self._graphs = device, device.graphs

    @without_collection()
    def measure(self, make: InstanceFactory, request: Measure) -> Record | Unsuitable:
        rotation, memory = self._device.first_calls(make)
        try:
            if memory is not None:
                return self._measure(rotation, make, memory, request)
            launches = launches_in(self._graphs.capture(make().call))
        except CaptureFailed:
            return Unsuitable(instead="events", spoiled_the_process=True)
        return Unsuitable(instead="events" if launches else "host")

    def _measure(
        self, rotation: Rotation, make: InstanceFactory, memory: CallMemory, request: Measure
    ) -> Record | Unsuitable:
        first = rotation.instances[0]
        record = record_of_work(request.case, first, memory)
        rotation.restore()
        single = self._graphs.capture(first.call)
        launches = launches_in(single)
        if not launches:
            return Unsuitable(instead="host")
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
        flush = self._device.flush if calls * touched < _SELF_EVICTING * l2_bytes() else _nothing
        span, state = spans.median_span(
            lambda: (restore(), flush()),
            graph.replay,
            self._device.monitor,
            record.bound == "compute",
        )
        if first.attribute("mutates") is not None:
            # The class says that nothing else carries over, so the timed output must be right too.
            verify(rotation.instances[-1])
        warm = (input_bytes <= 0 and calls > 1) or rotation.shares_inputs()
        host_seconds = spans.host_seconds_per_call(rotation, restore)
        return replace(
            record,
            values={"value": [span / calls], "host_time": [host_seconds], **record.values},
            method="graph",
            calls=calls,
            cache="warm" if warm else "cold",
            launches=launches,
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
        call_seconds = min(call_seconds, spans.span_seconds(replay))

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


def _nothing() -> None:
    pass
