"""Tells the stalls that a case keeps causing from the interruptions that it happens to suffer."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

# A stall recurs if each third of the calls has one, and a third should hold this many calls.
_PARTS, _CALLS_IN_A_PART = 3, 8
_STALL_MULTIPLE, _LONG_STALL_MULTIPLE = 1.25, 3
# Less than this share of a call's time is what interrupts and timer ticks add to any code.
_LEAST_SHARE = 0.05


def seconds_preempted() -> float:
    """Says how long this thread has waited for a CPU in all, where Linux keeps count."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9
    return 0.0


def samples_needed(calls_in_each: int) -> int:
    return _PARTS * math.ceil(_CALLS_IN_A_PART / calls_in_each)


def mean_of_the_middle(times: Sequence[float]) -> float:
    """Unlike a median, it does not move by whole ticks of the clock."""
    return statistics.fmean(sorted(times)[len(times) // 4 : len(times) - len(times) // 4])


def median_with_stalls(times: Sequence[float], middle: float | None = None) -> float:
    """This is for a GPU's times, which vary with its clock and so count only long stalls."""
    usual = middle or statistics.median(times)
    return usual + stall_per_call(times, usual, 0.0, _LONG_STALL_MULTIPLE)


def stall_per_call(
    times: Sequence[float], usual: float, preempted: float, multiple: float = _STALL_MULTIPLE
) -> float:
    """Returns what recurring stalls add to the `usual` time. `times` are in the calls' order."""
    if (count := len(times)) < _PARTS:
        return 0.0
    extra = [each - usual if each > multiple * usual else 0.0 for each in times]
    parts = (extra[count * part // _PARTS : count * (part + 1) // _PARTS] for part in range(_PARTS))
    # On a busy machine, the scheduler's interruptions recur too.
    stall = min(*map(statistics.fmean, parts), (sum(extra) - preempted) / count)
    return stall if stall > _LEAST_SHARE * usual else 0.0
