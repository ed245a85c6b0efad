"""An NVIDIA GPU in an environment that has no CUDA build of torch."""

from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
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
        self, make: InstanceFactory, task: Time
    ) -> tuple[RepeatedCalls, Sample | None]:
        calls = RepeatedCalls(make)
        calls.instance.call()
        if not cuda_driver.is_in_use():
            return calls, None
        accelerators.gpu_wait()()
        verify(calls.instance)
        calls.second_call(lambda call: call())

        work = declared_work(calls.instance, "bytes_moved", "flops")
        moved, flops = work.get("bytes_moved", 0), work.get("flops", 0)
        values, bound = {}, task.calibration.bound
        if bound is None:
            bound = "compute" if flops > _MOST_FLOPS_PER_BYTE * moved else "memory"
            if moved and bound == "memory":
                values["limit_time"] = moved / copy_bandwidth()
        return calls, Sample(values, Calibration(bound=bound), work=work)
