"""Takes the host's changing speed out of two sides' host times.

On a shared machine, a neighbour on the same core slows a process by half or more. Each process
therefore also times a fixed piece of work between its calls, which is its pace.
"""

import statistics
from dataclasses import replace

from kernelwatch.compare.agreement import noise_of
from kernelwatch.model.metrics import HOST_PACE, HOST_TIMED
from kernelwatch.model.record import Record

_MUCH_STEADIER = 3


def at_one_pace(before: Record, after: Record) -> tuple[Record, Record]:
    """Scales each process's host time to the median pace, where the pace can explain it."""
    old, new = (each.values.get(HOST_PACE, []) for each in (before, after))
    if not (old and new) or (len(old), len(new)) != (before.processes, after.processes):
        return before, after
    if had_a_slower_host(after, before):
        # The change itself may slow the host, as threads that spin do.
        return before, after
    usual = statistics.median(old + new)
    scaled = _scaled(before, usual), _scaled(after, usual)
    # A call that mostly waits for the GPU takes as long at any pace.
    is_waiting = _MUCH_STEADIER * _noise(before, after) < _noise(*scaled)
    return (before, after) if is_waiting else scaled


def had_a_slower_host(record: Record, other: Record) -> bool:
    """Tells whether each of its processes met a slower host than any of the other's."""
    own, others = (each.values.get(HOST_PACE, []) for each in (record, other))
    return bool(own and others) and min(own) > max(others) * (1 + HOST_TIMED / 2)


def _scaled(record: Record, pace: float) -> Record:
    processes = zip(record.values["host_time"], record.values[HOST_PACE], strict=True)
    times = [seconds * pace / own for seconds, own in processes]
    return replace(record, values=record.values | {"host_time": times})


def _noise(before: Record, after: Record) -> float:
    return noise_of(before.values["host_time"], after.values["host_time"])
