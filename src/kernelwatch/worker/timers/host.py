"""Measures a case that launches nothing, or that reports its own number."""

import ctypes
import math
import platform
import statistics
from collections.abc import Callable
from dataclasses import replace

from kernelwatch.store.evidence import Record
from kernelwatch.worker.suites.instance import InstanceFactory, Skipped, verify

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def steady_malloc() -> None:
    """Keeps freed memory in the process.

    glibc adapts these limits to what it has seen, so whether a call pays for page faults, which
    can triple its time, would depend on the cases before it.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**30)


def measure(
    record: Record, make: InstanceFactory, timed: bool, synchronize: Callable[[], None] | None
) -> Record:
    instance = make()
    if timed and instance.attribute("check") is not None:
        instance.call()
        verify(instance)
        instance = make()
    result = instance.run_on_host(synchronize)
    if synchronize:
        # An asynchronous fault belongs to this case, not to the next.
        synchronize()
    if not timed:
        verify(instance)

    calls = None
    if isinstance(result, dict) and "samples" in result:
        samples, calls = sorted(result["samples"]), result.get("number")
        # Other work on the host only ever adds time, so the lower quartile is steadier.
        result = samples[len(samples) // 4] if timed else statistics.median(samples)
    if result is None or isinstance(result, str | list | dict | tuple):
        raise TypeError(f"the benchmark returned {type(result).__name__}, not a number")
    value = float(result)
    if math.isnan(value):
        raise Skipped("the benchmark returned NaN")
    if math.isinf(value):
        raise ValueError("the benchmark returned infinity")

    bytes_moved, flops = instance.attribute("bytes_moved"), instance.attribute("flops")
    return replace(
        record,
        values={"value": [value]},
        method="host" if timed else None,
        calls=calls,
        bytes_moved=float(bytes_moved) if bytes_moved else None,
        flops=float(flops) if flops else None,
    )
