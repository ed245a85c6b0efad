"""One rank's part in measuring a case: every step timed on its own, in step with the others."""

import gc
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.distributed as dist

from kernelwatch.model.metrics import STEP_PERCENTILES
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker import turns
from kernelwatch.worker.cuda.allocations import requested_bytes
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.cuda.rotation import Rotation, mutated_tensors
from kernelwatch.worker.messages import RankInfo
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, verify
from kernelwatch.worker.system import usable_cores
from kernelwatch.worker.timers.host import HostTimer, steady_malloc
from kernelwatch.worker.timers.timer import declared_work, without_collection

_WARM_SECONDS, _MOST_WARM_STEPS = 0.02, 50
_TIMED_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 0.25, 5, 1000


class DistributedTimer:
    """A process has one. It makes the default process group, and makes its own GPU current."""

    def __init__(self, info: RankInfo, on_gpu: bool) -> None:
        ranks = info.ranks
        self._device = torch.device("cpu")
        self._monitor: GpuMonitor | None = None
        if on_gpu:
            self._device = torch.device("cuda", info.rank)
            torch.cuda.set_device(self._device)
            self._monitor = GpuMonitor(f"GPU-{torch.cuda.get_device_properties().uuid}")
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores() // ranks.world_size) or 1)
        dist.init_process_group(
            ranks.backend if on_gpu else "gloo",
            # A TCP store would listen on every interface.
            store=dist.FileStore(info.rendezvous, ranks.world_size),  # type: ignore[attr-defined]
            rank=info.rank,
            world_size=ranks.world_size,
            device_id=self._device if on_gpu and ranks.backend == "nccl" else None,
        )
        self._token = torch.zeros(1, device=self._device)
        self._line_up()

    def measure(self, make: InstanceFactory, task: Time) -> Sample:
        if task.is_rehearsal and not task.case.benchmark.is_timed:
            return Sample()
        if not task.case.benchmark.is_timed:
            with turns.alone():
                return HostTimer(self._synchronize).measure(make, task)
        steady_malloc()
        instance, inputs = make(), Rotation()
        inputs.add(instance)
        instance.call()
        self._synchronize()
        verify(instance)
        if task.is_rehearsal:
            return Sample()

        with turns.alone():
            count = self._warm_up(instance, inputs, task.calibration.calls)
            if self._monitor:
                torch.cuda.reset_peak_memory_stats()
            seconds = self._time_steps(instance, inputs, count)
            state = self._monitor.state() if self._monitor else None
        values = {"value": statistics.median(seconds), **step_metrics(seconds)}
        if self._monitor:
            copies = sum(tensor.nbytes for tensor in mutated_tensors(instance) if tensor.is_cuda)
            values["rank_memory"] = requested_bytes("peak") - copies
        verify(instance)
        return Sample(
            {name: float(value) for name, value in values.items()},
            Calibration("steps", count),
            gpu_state=state,
            work=declared_work(instance, "bytes_moved", "flops", "tokens_per_step"),
        )

    def without_leftovers(self, sample: Sample) -> Sample:
        """Takes off the memory that outlived the teardown, such as cuBLAS's workspace."""
        gc.collect()
        if "rank_memory" not in sample.values:
            # After a rehearsal, the other side's ranks need the GPU's memory first.
            torch.cuda.empty_cache()
            return sample
        own = sample.values["rank_memory"] - requested_bytes()
        return replace(sample, values={**sample.values, "rank_memory": max(own, 0.0)})

    def _warm_up(self, instance: Instance, inputs: Rotation, earlier_count: int | None) -> int:
        """Returns the number of steps to time, on which all ranks agree."""
        stated = instance.attribute("steps")
        if stated is not None and (type(stated) is not int or stated < 1):
            raise ValueError(f"steps must be a whole number, 1 or more, got {stated!r}")
        seconds = self._time_steps(instance, inputs, 1)
        if more := min(int(_WARM_SECONDS / seconds[0]), _MOST_WARM_STEPS):
            seconds = self._time_steps(instance, inputs, more)
        fitting = int(_TIMED_SECONDS / statistics.median(seconds))
        return stated or earlier_count or min(max(fitting, _FEWEST_STEPS), _MOST_STEPS)

    def _time_steps(self, instance: Instance, inputs: Rotation, count: int) -> list[float]:
        """Returns the seconds of each step's slowest rank."""
        seconds = []
        # A collection would land in the tail of whichever case happened to trigger it.
        with without_collection():
            for _ in range(count):
                inputs.restore()
                self._line_up()
                started = time.perf_counter()
                instance.call()
                self._synchronize()
                seconds.append(time.perf_counter() - started)
        slowest = torch.tensor(seconds, dtype=torch.float64, device=self._device)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return slowest.tolist()

    def _line_up(self) -> None:
        dist.all_reduce(self._token)
        self._synchronize()

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()


def step_metrics(seconds: Sequence[float]) -> dict[str, float]:
    """Returns the mean and the percentiles, in milliseconds."""
    times = 1e3 * np.asarray(seconds)
    percentiles = {name: float(np.percentile(times, p)) for name, p in STEP_PERCENTILES.items()}
    return {"step_times": float(times.mean()), **percentiles}
