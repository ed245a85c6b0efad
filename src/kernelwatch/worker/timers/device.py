"""A GPU as the timers see it through a CUDA build of torch."""

from dataclasses import dataclass

import torch

from kernelwatch.model.messages import Measure, new_record
from kernelwatch.model.record import Record
from kernelwatch.worker.cuda import limits, spans
from kernelwatch.worker.cuda.allocations import CallMemory, watch_call
from kernelwatch.worker.cuda.graphs import Graphs
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import gpu_tensors
from kernelwatch.worker.repeated_calls import RepeatedCalls
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, verify
from kernelwatch.worker.timers.timer import declared_work


@dataclass(frozen=True)
class FirstCalls:
    calls: RepeatedCalls  # of a checked instance
    memory: CallMemory | None  # of its second call; None if it allows only one
    outlasted_the_stream: bool  # in its first call, which may have had one-off work


class Device:
    """One per process. From its creation on, the process works on a stream of its own."""

    def __init__(self, gpu_uuid: str) -> None:
        # Capture needs a side stream, and autograd needs `setup` to have run on the same one.
        torch.cuda.set_stream(torch.cuda.Stream())
        # Makes the context current for the driver's own functions.
        torch.cuda.synchronize()
        self.monitor = GpuMonitor(gpu_uuid)
        self.graphs = Graphs()
        self.flush = spans.l2_flusher()
        self.flush()

    def first_calls(self, make: InstanceFactory) -> FirstCalls:
        self.graphs.begin_case()
        calls = RepeatedCalls(make)
        outlasted = spans.outlasts_the_stream(calls.instance.call)
        verify(calls.instance)
        return FirstCalls(calls, calls.second_call(watch_call), outlasted)

    def checked_case(self, make: InstanceFactory, request: Measure) -> tuple[RepeatedCalls, Record]:
        first = self.first_calls(make)
        instance = first.calls.ready()
        memory = first.memory or watch_call(instance.call)
        return first.calls, record_of_work(request, instance, memory)


def record_of_work(request: Measure, instance: Instance, memory: CallMemory) -> Record:
    """The work that the case declares, and the least time that this GPU needs for it."""
    work = declared_work(instance, "bytes_moved", "flops")
    values, bound = {"peak_memory": [float(memory.peak_bytes)]}, request.bound
    if bound is None:
        moving = work["bytes_moved"] / limits.copy_bandwidth() if work["bytes_moved"] else 0.0
        dtype = limits.arithmetic_dtype(gpu_tensors(instance))
        computing = work["flops"] / limits.matmul_rate(dtype) if work["flops"] else 0.0
        if moving or computing:
            values["limit_time"] = [max(moving, computing)]
        bound = "compute" if computing > moving else "memory"
    return new_record(request.case, values=values, bound=bound, load="burst", **work)
