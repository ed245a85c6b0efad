"""Measures a case that launches nothing, or that reports its own number."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from kernelwatch.measure.instance import InstanceFactory, Skipped, verify
from kernelwatch.store.evidence import Record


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
        result, calls = statistics.median(result["samples"]), result.get("number")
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
