"""Times single calls between CUDA events, for code that a graph cannot replay."""

import time
from dataclasses import replace

import torch

from kernelwatch.model.messages import Measure
from kernelwatch.model.record import GpuState, Record, TimerName
from kernelwatch.worker.cuda import spans
from kernelwatch.worker.cuda.allocations import watch_call
from kernelwatch.worker.suites.instance import Instance, InstanceFactory
from kernelwatch.worker.timers.device import Device, record_of_work, without_collection


class EventsTimer:
    name: TimerName = "events"

    def __init__(self, device: Device) -> None:
        self._device = device

    @without_collection()
    def measure(self, make: InstanceFactory, request: Measure) -> Record:
        first = self._device.first_calls(make)

        def settled() -> Instance:
            """The call may work on other streams than the one that prepares its inputs."""
            torch.cuda.synchronize()
            instance = first.ready()
            torch.cuda.synchronize()
            return instance

        instance = settled()
        record = record_of_work(request, instance, first.memory or watch_call(instance.call))
        if first.memory is None:
            instance = settled()
            started = time.perf_counter()
            instance.call()
            host_seconds = time.perf_counter() - started
        else:
            host_seconds = spans.host_seconds_per_call(first.rotation, settled)
        seconds, state = self._seconds(first.ready, host_seconds, record.bound == "compute")
        return replace(
            record,
            values={"value": [seconds], "host_time": [host_seconds], **record.values},
            method=self.name,
            calls=1,
            cache="cold",
            gpu_states=(state,),
        )

    def _seconds(
        self, ready_instance: InstanceFactory, host_seconds: float, is_compute_bound: bool
    ) -> tuple[float, GpuState]:
        ready: list[Instance] = []

        def prepare() -> None:
            ready.append(ready_instance())
            self._device.flush()
            # Long enough for the host to queue the whole call before the GPU starts on it.
            spans.hold_stream(min(2 * host_seconds + 2e-4, 0.02))

        return spans.median_span(
            prepare, lambda: ready.pop().call(), self._device.monitor, is_compute_bound
        )
