"""The host's clock, for a case that launches nothing or that reports its own number."""

import ctypes
import functools
import math
import platform
import statistics
from collections.abc import Callable

from kernelwatch.model.record import WITH_STALLS, WITHOUT_STALLS
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.model.tasks import Time
from kernelwatch.worker.accelerators import jax_wait, wait_for_all
from kernelwatch.worker.arrays import held_arrays
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.stalls import seconds_preempted, stall_per_call
from kernelwatch.worker.suites.instance import (
    Instance,
    InstanceFactory,
    Skipped,
    one_at_a_time,
    verify,
)
from kernelwatch.worker.timers.timer import declared_work

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def steady_malloc() -> None:
    """Keeps freed memory in the process.

    glibc adapts these limits to what it has seen, so whether a call pays for page faults, which
    can triple its time, would depend on the cases before it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**30)


class HostTimer:
    def __init__(self, synchronize: Callable[[], None] | None) -> None:
        """`synchronize` waits for the GPU, if the process has one."""
        self._synchronize = synchronize

    def measure(self, make: InstanceFactory, task: Time) -> Sample:
        timed = task.case.benchmark.is_timed
        if timed and self._synchronize is None:
            steady_malloc()
        make = one_at_a_time(make)
        instance = make()
        if timed and instance.has_check:
            wait_for_all()
            instance.call()
            wait_for_all()
            verify(instance)
            instance = make()
        waits, preempted = self._waits(), seconds_preempted()
        wait = functools.partial(_call_each, waits) if waits else None
        result = instance.run_on_host(wait, _restorer(instance))
        preempted = seconds_preempted() - preempted
        if timed and self._waits() != waits:
            # The call itself loaded JAX.
            return self.measure(make, task)
        # An asynchronous fault belongs to this case, not to the next.
        wait_for_all()
        if not timed:
            verify(instance)

        calls, revision = None, None
        if isinstance(result, dict) and "samples" in result:
            samples, calls = list(result["samples"]), int(result.get("number") or 0) or None
            if timed:
                # Other work on the host only ever adds time, so the lower quartile is steadier.
                usual = sorted(samples)[len(samples) // 4]
                stall = stall_per_call(samples, usual, preempted / (calls or 1))
                result, revision = usual + stall, WITH_STALLS if stall else WITHOUT_STALLS
            else:
                result = statistics.median(samples)
        if result is None or isinstance(result, str | list | dict | tuple):
            raise TypeError(f"the benchmark returned {type(result).__name__}, not a number")
        value = float(result)
        if math.isnan(value):
            raise Skipped("the benchmark returned NaN")
        if math.isinf(value):
            raise ValueError("the benchmark returned infinity")
        work = declared_work(instance, "bytes_moved", "flops")
        calibration = Calibration("host" if timed else None, calls)
        return Sample({"value": value}, calibration, work=work, timer_revision=revision)

    def _waits(self) -> list[Callable[[], None]]:
        """JAX may not even have given the GPU its work yet, so it comes first."""
        return [wait for wait in (jax_wait(), self._synchronize) if wait is not None]


def _restorer(instance: Instance) -> Callable[[], None] | None:
    """asv runs `setup` before each call, but a script has none, and one may keep its arrays."""
    names = instance.roles.overwritten if instance.attribute("mutates") is None else ()
    held = held_arrays(instance) if names else {}
    arrays = filter(None, (Values.of(held[name]) for name in names if name in held))
    copies = [(each, each.copy()) for each in arrays]

    def restore() -> None:
        for each, copy in copies:
            each.assign(copy)

    return restore if copies else None


def _call_each(waits: list[Callable[[], None]]) -> None:
    for wait in waits:
        wait()
