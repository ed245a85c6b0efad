"""A GPU as the timers see it through a CUDA build of torch."""

import math
import time
from dataclasses import dataclass

import torch

from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.cuda import limits, spans
from kernelwatch.worker.cuda.allocations import CallMemory, watch_call
from kernelwatch.worker.cuda.graphs import Graphs
from kernelwatch.worker.cuda.memory_traffic import persisting_bytes
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import gpu_tensors
from kernelwatch.worker.repeated_calls import RepeatedCalls
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, verify
from kernelwatch.worker.timers.timer import declared_work

_QUIET, _PAUSE_SECONDS, _MOST_PAUSES = 1.02, 0.01, 50


@dataclass(frozen=True)
class FirstCalls:
    calls: RepeatedCalls  # of a checked instance
    memory: CallMemory | None  # of its second call; None if it allows only one
    outlasted_the_stream: bool  # in its first call, which may have had one-off work


class Device:
    """A process has one, and from its creation on works on a stream of its own."""

    def __init__(self, gpu_uuid: str) -> None:
        # Capture needs a side stream, and autograd needs `setup` to have run on the same one.
        torch.cuda.set_stream(torch.cuda.Stream())
        # Makes the context current for the driver's own functions.
        torch.cuda.synchronize()
        self.monitor = GpuMonitor(gpu_uuid)
        self.graphs = Graphs()
        # A program may be in inference mode now, and not at its next case.
        with torch.inference_mode(False):
            self.flush = spans.l2_flusher()
        self.flush()
        self._persisting_bytes = persisting_bytes()
        self._quiet_seconds = math.inf

    @property
    def has_l2_set_aside(self) -> bool:
        return persisting_bytes() != self._persisting_bytes

    def wait_until_quiet(self) -> None:
        """The driver wipes memory after any process has freed it, which takes bandwidth."""
        for _ in range(_MOST_PAUSES):
            seconds = spans.span_seconds(lambda: [self.flush() for _ in range(4)])
            self._quiet_seconds = min(self._quiet_seconds, seconds)
            if seconds < _QUIET * self._quiet_seconds:
                return
            time.sleep(_PAUSE_SECONDS)
        # The card itself has become slower.
        self._quiet_seconds = seconds

    def first_calls(self, make: InstanceFactory) -> FirstCalls:
        self.graphs.begin_case()
        calls = RepeatedCalls(make)
        outlasted = spans.outlasts_the_stream(calls.instance.call)
        verify(calls.instance)
        return FirstCalls(calls, calls.second_call(watch_call), outlasted)

    def checked_case(self, make: InstanceFactory, task: Time) -> tuple[RepeatedCalls, Sample]:
        first = self.first_calls(make)
        instance = first.calls.ready()
        memory = first.memory or watch_call(instance.call)
        sample = sample_of_work(task, instance, memory)
        self.wait_until_quiet()
        return first.calls, sample


def sample_of_work(task: Time, instance: Instance, memory: CallMemory) -> Sample:
    """Begins a sample with the case's declared work, and the least time that this GPU needs."""
    work = declared_work(instance, "bytes_moved", "flops")
    values, bound = {"peak_memory": float(memory.peak_bytes)}, task.calibration.bound
    if bound is None:
        moving = work["bytes_moved"] / limits.copy_bandwidth() if "bytes_moved" in work else 0.0
        dtype = limits.arithmetic_dtype(gpu_tensors(instance))
        computing = work["flops"] / limits.matmul_rate(dtype) if "flops" in work else 0.0
        if moving or computing:
            values["limit_time"] = max(moving, computing)
        bound = "compute" if computing > moving else "memory"
    return Sample(values, Calibration(bound=bound), work=work)
