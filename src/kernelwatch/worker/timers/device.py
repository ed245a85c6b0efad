"""What the timers on the device share."""

import contextlib
import gc
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kernelwatch.model.messages import Measure, new_record
from kernelwatch.model.record import Record
from kernelwatch.worker.cuda import limits, spans
from kernelwatch.worker.cuda.allocations import CallMemory, watch_call
from kernelwatch.worker.cuda.graphs import Graphs
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import Rotation, gpu_tensors
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, one_at_a_time, verify
from kernelwatch.worker.timers.timer import declared_work


@dataclass(frozen=True)
class FirstCalls:
    rotation: Rotation  # of one checked instance
    memory: CallMemory | None  # of its second call; None if it allows only one
    outlasted_the_stream: bool  # in its first call, which may have had one-off work
    make: InstanceFactory  # ends the instance before

    def ready(self) -> Instance:
        """An instance whose next call meets the inputs that `setup` made."""
        if self.memory is None:
            return self.make()
        self.rotation.restore()
        return self.rotation.instances[0]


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
        rotation, make = Rotation(), one_at_a_time(make)
        first = make()
        rotation.add(first)
        outlasted = spans.outlasts_the_stream(first.call)
        verify(first)

        rotation.restore()
        torch.cuda.synchronize()
        try:
            return FirstCalls(rotation, watch_call(first.call), outlasted, make)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception:
            # Legal in asv, which runs `setup` before every call.
            return FirstCalls(rotation, None, outlasted, make)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A collection in the middle of a capture or a timed call would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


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
