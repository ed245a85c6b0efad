"""When two results of the same machine code are close enough to need no further process.

site/static/judge.js repeats this rule.
"""

import math
import statistics
from collections.abc import Sequence

from kernelwatch.judge.intervals import ratio_interval
from kernelwatch.model.record import Record

# A slowdown of this many thresholds is equally unlikely to be overlooked after any round.
_TO_BE_CAUGHT = 1.5


def ran_the_same_code(before: Record | None, after: Record | None) -> bool:
    return bool(before and after and before.signature and before.signature == after.signature)


def ratio_of_medians(before: Sequence[float], after: Sequence[float]) -> float:
    return ratio_interval([statistics.median(before)], [statistics.median(after)], 0.5).ratio


def agree(
    before: Sequence[float], after: Sequence[float], threshold: float, higher_is_better: bool
) -> bool:
    """One process a side may be half a threshold worse. From four on, it may be a whole one."""
    ratio = ratio_of_medians(before, after)
    cost = (1 / ratio if ratio > 0 else math.inf) if higher_is_better else ratio
    processes = 2 / (1 / len(before) + 1 / len(after))
    allowed = min(_TO_BE_CAUGHT - 1 / math.sqrt(processes), 1)
    return 1 / (1 + threshold) < cost < 1 + allowed * threshold
