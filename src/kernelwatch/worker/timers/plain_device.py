"""An NVIDIA GPU in an environment that has no CUDA build of torch."""

from dataclasses import replace

from kernelwatch.model.messages import Measure, new_record
from kernelwatch.model.record import Record
from kernelwatch.worker import accelerators, cuda_driver
from kernelwatch.worker.cuda.memory_traffic import copy_bandwidth
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.repeated_calls import RepeatedCalls
from kernelwatch.worker.suites.instance import InstanceFactory, verify
from kernelwatch.worker.timers.timer import declared_work

# No library here measures the rate of arithmetic. Below this, memory limits every current card.
_MOST_FLOPS_PER_BYTE = 10


class PlainDevice:
    def __init__(self, gpu_uuid: str) -> None:
        self.monitor = GpuMonitor(gpu_uuid)

    def checked_case(
        self, make: InstanceFactory, request: Measure
    ) -> tuple[RepeatedCalls, Record | None]:
        calls = RepeatedCalls(make)
        calls.instance.call()
        if not cuda_driver.is_in_use():
            return calls, None
        accelerators.gpu_wait()()
        verify(calls.instance)
        calls.second_call(lambda call: call())

        work = declared_work(calls.instance, "bytes_moved", "flops")
        moved, flops = work["bytes_moved"] or 0, work["flops"] or 0
        record = new_record(request.case, bound=request.bound or "memory", load="burst", **work)
        if request.bound is None and flops > _MOST_FLOPS_PER_BYTE * moved:
            record = replace(record, bound="compute")
        elif request.bound is None and moved:
            record = replace(record, values={"limit_time": [moved / copy_bandwidth()]})
        return calls, record
