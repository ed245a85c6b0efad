"""Times single calls from CUPTI's records of all streams, whichever library launched the work."""

import statistics
from collections.abc import Iterable
from functools import cached_property

import torch

from kernelwatch.model.record import GpuState, TimerName
from kernelwatch.worker.accelerators import jax_wait
from kernelwatch.worker.cuda import spans
from kernelwatch.worker.cuda.cupti import Activity, Cupti, CuptiError
from kernelwatch.worker.suites.instance import InstanceFactory
from kernelwatch.worker.timers.events import EventsTimer
from kernelwatch.worker.timers.timer import NotTimeable

_SHORTEST_SECONDS = 1e-6


class CuptiTimer(EventsTimer):
    """It loads CUPTI at its first case, after which the process is unfit for the other timers."""

    name: TimerName = "cupti"

    def _seconds(
        self, ready_instance: InstanceFactory, host_seconds: float, is_compute_bound: bool
    ) -> tuple[float, GpuState]:
        try:
            times = self._times(ready_instance, is_compute_bound)
        except CuptiError as error:
            raise NotTimeable(
                f"the call works outside torch's current stream, which takes CUPTI ({error})"
            ) from error
        if not (seconds := statistics.median(times)):
            raise NotTimeable("most calls gave the GPU no work, although an earlier one did")
        return seconds, self._device.monitor.state()

    def _times(self, ready_instance: InstanceFactory, is_compute_bound: bool) -> list[float]:
        # JAX may hand work to the GPU after the call has returned. Its barrier has launches too.
        wait = jax_wait() or (lambda: None)
        of_the_wait = len(self._activities(wait))

        def time_one_call() -> float:
            torch.cuda.synchronize()
            call = ready_instance().call
            self._device.flush()
            found = self._activities(lambda: (call(), wait()))
            return busy_seconds(found[: max(len(found) - of_the_wait, 0)])

        estimate = max(time_one_call(), _SHORTEST_SECONDS)
        warm, count = spans.repetitions(estimate)
        if is_compute_bound:
            spans.rest()
        return [time_one_call() for _ in range(warm + count)][warm:]

    def _activities(self, action: spans.Action) -> list[Activity]:
        """In the order in which the host asked for them."""
        torch.cuda.synchronize()
        with self._cupti.recording() as activities:
            action()
            torch.cuda.synchronize()
        return sorted(activities, key=lambda each: each.correlation)

    @cached_property
    def _cupti(self) -> Cupti:
        return Cupti(str(torch.version.cuda), on_callback=lambda *_: None)


def busy_seconds(activities: Iterable[Activity]) -> float:
    """For how long at least one of them was running."""
    total = reached = 0
    for each in sorted(activities, key=lambda each: each.start):
        if not 0 < each.start <= each.end:
            raise CuptiError("it has no times for a launch")
        total += max(each.end - max(each.start, reached), 0)
        reached = max(reached, each.end)
    return total / 1e9
