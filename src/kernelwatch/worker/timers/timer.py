"""What all timers have in common."""

import contextlib
import gc
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from kernelwatch.model.record import GpuState, TimerName
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.suites.instance import Instance, InstanceFactory


@dataclass(frozen=True)
class Unsuitable:
    """This timer cannot measure the case, and names the one that can."""

    instead: TimerName
    spoiled_the_process: bool = False


class NotTimeable(Exception):
    """No timer here could see all of the case's work. The message says why."""


class Timer(Protocol):
    def measure(self, make: InstanceFactory, task: Time) -> Sample | Unsuitable: ...


def declared_work(instance: Instance, *names: str) -> dict[str, float]:
    work = {name: float(instance.attribute(name) or 0) for name in names}
    for name, amount in work.items():
        if not math.isfinite(amount):
            raise ValueError(f"{name} must be a finite number, got {amount}")
    return {name: amount for name, amount in work.items() if amount}


def timed_alone(
    work: Sample, timer: TimerName, seconds: float, on_the_host: dict[str, float], state: GpuState
) -> Sample:
    """Completes the sample of a timer that times single calls, each after a flush."""
    values = {"value": seconds, **on_the_host, **work.values}
    calibration = Calibration(timer, 1, work.calibration.bound)
    return replace(work, values=values, calibration=calibration, cache="cold", gpu_state=state)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A collection in the middle of a capture or a timed call would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
