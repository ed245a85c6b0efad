"""All the work that one call gives the GPU, on every stream and from every library."""

from collections.abc import Callable
from typing import Any

from kernelwatch.worker import accelerators
from kernelwatch.worker.cuda.cupti import Activity, Cupti, CuptiError


def work_of(cupti: Cupti, call: Callable[[], Any]) -> tuple[list[Activity], list[Activity]]:
    """Returns the call's work in the order of its launches, and the work of waiting for it."""
    # JAX may hand work to the GPU after the call has returned. Its barrier has launches too.
    if (barrier := accelerators.jax_wait()) is None:
        return _recorded(cupti, call), []
    barrier()
    of_the_barrier = len(_recorded(cupti, barrier))
    found = _recorded(cupti, call, barrier)
    own = max(len(found) - of_the_barrier, 0)
    return found[:own], found[own:]


def busy_seconds(activities: list[Activity]) -> float:
    """Counts the time in which at least one of them was running."""
    total = reached = 0
    for each in sorted(activities, key=lambda each: each.start):
        if not 0 < each.start <= each.end:
            raise CuptiError("it has no times for a launch")
        total += max(each.end - max(each.start, reached), 0)
        reached = max(reached, each.end)
    return total / 1e9


def _recorded(cupti: Cupti, *actions: Callable[[], Any]) -> list[Activity]:
    wait = accelerators.gpu_wait()
    wait()
    with cupti.recording() as activities:
        for action in actions:
            action()
        wait()
    return sorted(activities, key=lambda each: (each.correlation, each.start))
