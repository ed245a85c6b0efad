"""Times single calls between CUDA events, for code that a graph cannot replay."""

import time
from collections.abc import Callable
from dataclasses import replace

from kernelwatch.model.messages import Measure
from kernelwatch.model.record import Record
from kernelwatch.worker.cuda import spans
from kernelwatch.worker.cuda.allocations import watch_call
from kernelwatch.worker.suites.instance import Instance, InstanceFactory
from kernelwatch.worker.timers.device import Device, record_of_work, without_collection


class EventsTimer:
    def __init__(self, device: Device) -> None:
        self._device = device

    @without_collection()
    def measure(self, make: InstanceFactory, request: Measure) -> Record:
        rotation, memory = self._device.first_calls(make)
        if memory is None:
            instance = make()
            record = record_of_work(request, instance, watch_call(instance.call))
            instance = make()
            started = time.perf_counter()
            instance.call()
            return self._measure(record, make, time.perf_counter() - started)

        def restored() -> Instance:
            rotation.restore()
            return rotation.instances[0]

        record = record_of_work(request, rotation.instances[0], memory)
        host_seconds = spans.host_seconds_per_call(rotation, rotation.restore)
        return self._measure(record, restored, host_seconds)

    def _measure(
        self, record: Record, ready_instance: Callable[[], Instance], host_seconds: float
    ) -> Record:
        ready: list[Instance] = []

        def prepare() -> None:
            ready.append(ready_instance())
            self._device.flush()
            # Long enough for the host to queue the whole call before the GPU starts on it.
            spans.hold_stream(min(2 * host_seconds + 2e-4, 0.02))

        span, state = spans.median_span(
            prepare, lambda: ready.pop().call(), self._device.monitor, record.bound == "compute"
        )
        return replace(
            record,
            values={"value": [span], "host_time": [host_seconds], **record.values},
            method="events",
            calls=1,
            cache="cold",
            gpu_states=(state,),
        )
