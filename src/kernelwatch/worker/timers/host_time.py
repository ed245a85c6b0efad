"""The host's time for an eager call, and how fast the host ran meanwhile."""

import re
import statistics
import time
from collections.abc import Callable, Sequence

from kernelwatch.model.metrics import HOST_PACE
from kernelwatch.worker import accelerators
from kernelwatch.worker.cuda.bursts import Action

_CALLS, _BATCH, _SECONDS = 192, 64, 0.015
# A core mostly keeps its speed for a millisecond or more.
_SECONDS_BETWEEN_PACES = 2e-4
# A busy neighbour slows this match as much as it slows a launch, and a tight loop far more.
_PATTERN = re.compile(r"(?:(\w+)=(\d+|'[^']*')|\s|[,;]|([A-Z]\w*?)\b)*$")
_TEXT = "alpha=12, b='x y'; Foo c=3 " * 6


def host_values(ready_calls: Callable[[], Sequence[Action]], with_pace: bool) -> dict[str, float]:
    """Its batches are too short to fill the launch queue, so the host never waits."""
    wait, times, paces = accelerators.gpu_wait(), list[float](), list[float]()
    deadline, unpaced = time.perf_counter() + _SECONDS, 0.0
    while len(times) < _CALLS and (len(times) < 3 or time.perf_counter() < deadline):
        for call in ready_calls()[:_BATCH]:
            times.append(_seconds(call))
            unpaced += times[-1]
            if with_pace and (unpaced > _SECONDS_BETWEEN_PACES or not paces):
                paces += [_pace()] * (len(times) - len(paces))
                unpaced = 0.0
        wait()
    usual = statistics.median(times)
    if not with_pace:
        return {"host_time": usual}
    # Where the speed changed midway, two separate medians could fall on different sides of that.
    in_paces = statistics.median(each / pace for each, pace in zip(times, paces, strict=False))
    return {"host_time": usual, HOST_PACE: usual / in_paces}


def _pace() -> float:
    """The first matches are left out, since they depend on what the call left in the caches."""
    return statistics.median([_seconds(lambda: _PATTERN.match(_TEXT)) for _ in range(5)][2:])


def _seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
