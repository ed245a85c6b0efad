"""How often a case is called, and the host's time per eager call."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from kernelwatch.worker import accelerators

Action = Callable[[], Any]

# A burst: it ends before the power limit starts to lower the clock.
_WARM_SECONDS = 0.003
TIMED_SECONDS = 0.012
FEWEST_REPETITIONS, _MOST_REPETITIONS = 5, 25
REST_SECONDS, _REST_MULTIPLE = 0.1, 3
_HOST_CALLS, _HOST_BATCH, _HOST_SECONDS = 192, 64, 0.015


def rest(multiple: int = 1) -> None:
    """Lets the power drawn by earlier work drain away, so that every burst starts alike."""
    accelerators.gpu_wait()()
    time.sleep(multiple * REST_SECONDS)


def pause_before_each(estimate: float) -> float:
    """Long compute-bound calls that shared one burst would run into the power limit."""
    is_long = estimate * FEWEST_REPETITIONS > TIMED_SECONDS
    return min(_REST_MULTIPLE * estimate, REST_SECONDS) if is_long else 0.0


def repetitions(estimate: float) -> tuple[int, int]:
    """Says how often something that takes this long runs to warm up, and then to be timed."""
    warm = min(int(_WARM_SECONDS / estimate), _MOST_REPETITIONS)
    count = min(max(math.ceil(TIMED_SECONDS / estimate), FEWEST_REPETITIONS), _MOST_REPETITIONS)
    return warm, count


def host_seconds_per_call(ready_calls: Callable[[], Sequence[Action]]) -> float:
    """Its batches are too short to fill the launch queue, so the host never waits."""
    wait, times = accelerators.gpu_wait(), list[float]()
    deadline = time.perf_counter() + _HOST_SECONDS
    while len(times) < _HOST_CALLS and (len(times) < 3 or time.perf_counter() < deadline):
        for call in ready_calls()[:_HOST_BATCH]:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        wait()
    return statistics.median(times)
