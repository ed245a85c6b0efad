"""What all timers have in common."""

import contextlib
import gc
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from kernelwatch.model.messages import Measure
from kernelwatch.model.record import GpuState, Record, TimerName
from kernelwatch.worker.suites.instance import Instance, InstanceFactory


@dataclass(frozen=True)
class Unsuitable:
    """This timer cannot measure the case, and names the one that can."""

    instead: TimerName
    spoiled_the_process: bool = False


class NotTimeable(Exception):
    """No timer here could see all of the case's work. The message says why."""


class Timer(Protocol):
    def measure(self, make: InstanceFactory, request: Measure) -> Record | Unsuitable: ...


def declared_work(instance: Instance, *names: str) -> dict[str, Any]:
    """These attributes, as a record holds them."""
    work = {name: float(instance.attribute(name) or 0) for name in names}
    for name, amount in work.items():
        if not math.isfinite(amount):
            raise ValueError(f"{name} must be a finite number, got {amount}")
    return {name: amount or None for name, amount in work.items()}


def timed_alone(
    work: Record, method: TimerName, seconds: float, host_seconds: float, state: GpuState
) -> Record:
    """For a timer of single calls, each after a flush."""
    values = {"value": [seconds], "host_time": [host_seconds], **work.values}
    return replace(work, values=values, method=method, calls=1, cache="cold", gpu_states=(state,))


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A collection in the middle of a capture or a timed call would spoil it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
