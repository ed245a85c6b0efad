"""Times single calls from CUPTI's records of all streams, whichever library launched the work."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from kernelwatch.model.sample import Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.cuda import bursts
from kernelwatch.worker.cuda.activations import rewrite_activations
from kernelwatch.worker.cuda.call_work import busy_seconds, work_of
from kernelwatch.worker.cuda.cupti import Cupti, CuptiError
from kernelwatch.worker.cuda.memory_traffic import flush_cache
from kernelwatch.worker.cuda.nvml import GpuMonitor
from kernelwatch.worker.repeated_calls import RepeatedCalls
from kernelwatch.worker.stalls import mean_of_the_middle, median_with_stalls
from kernelwatch.worker.suites.instance import InstanceFactory
from kernelwatch.worker.timers.host_time import host_values
from kernelwatch.worker.timers.timer import NotTimeable, Unsuitable, timed_alone, without_collection


class AnyDevice(Protocol):
    monitor: GpuMonitor

    def checked_case(
        self, make: InstanceFactory, task: Time
    ) -> tuple[RepeatedCalls, Sample | None]:
        """Makes the first calls. The sample has the case's work, or is None if no GPU was used."""


class CuptiTimer:
    """It loads CUPTI at its first case, after which the process is unfit for the other timers."""

    def __init__(self, device: AnyDevice) -> None:
        self._device = device

    @without_collection()
    def measure(self, make: InstanceFactory, task: Time) -> Sample | Unsuitable:
        calls, sample = self._device.checked_case(make, task)
        is_recorded = task.case.benchmark.recorded_calls is not None
        seconds = sample and self._seconds(
            calls, sample.calibration.bound == "compute", is_recorded
        )
        if not (sample and seconds):
            if task.calibration.timer == "cupti":
                raise NotTimeable("most calls gave the GPU no work, although an earlier one did")
            calls.instance.teardown()
            return Unsuitable(instead="host")
        state = self._device.monitor.state()
        # A model's calls follow one another, and a lone one would also time the host's waking up.
        batch = max(bursts.repetitions(seconds)[0], 1) if is_recorded and calls.can_follow else 1
        # With CUPTI loaded, as it is for every later case of the process.
        on_the_host = host_values(lambda: [calls.ready().call] * batch, task.wants_pace)
        sample = timed_alone(sample, "cupti", seconds, on_the_host, state)
        return replace(sample, cache="mixed") if is_recorded else sample

    def _seconds(self, calls: RepeatedCalls, is_compute_bound: bool, is_recorded: bool) -> float:
        def time_one_call(pause: float = 0.0) -> float:
            instance = calls.ready()
            if pause:
                time.sleep(pause)
            flush_cache()
            if is_recorded:
                rewrite_activations(instance)
            return busy_seconds(work_of(self._cupti, instance.call)[0])

        try:
            if not (estimate := time_one_call() or time_one_call()):
                return 0.0
            warm, count = bursts.repetitions(estimate)
            pause = 0.0
            if is_compute_bound:
                bursts.rest()
                pause = bursts.pause_before_each(estimate)
            times = [time_one_call(pause) for _ in range(warm + count)][warm:]
            return median_with_stalls(times, mean_of_the_middle(times) if is_recorded else None)
        except CuptiError as error:
            raise NotTimeable(
                f"only CUPTI sees all of this call's work on the GPU ({error})"
            ) from error

    @cached_property
    def _cupti(self) -> Cupti:
        return Cupti(on_callback=lambda *_: None)
