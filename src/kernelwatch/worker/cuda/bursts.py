"""How often a case is called."""

import math
import time
from collections.abc import Callable
from typing import Any

from kernelwatch.worker import accelerators

Action = Callable[[], Any]

# A burst: it ends before the power limit starts to lower the clock.
_WARM_SECONDS = 0.003
TIMED_SECONDS = 0.012
FEWEST_REPETITIONS, _MOST_REPETITIONS = 5, 25
REST_SECONDS, _REST_MULTIPLE = 0.1, 3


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
