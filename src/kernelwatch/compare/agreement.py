"""Decides when two results of the same machine code agree well enough to need no more processes.

site/static/judge.js repeats this rule.
"""

import math
import statistics
from collections.abc import Sequence

from kernelwatch.compare.intervals import ratio_interval
from kernelwatch.compare.verdicts import Verdict
from kernelwatch.model.case import Series
from kernelwatch.model.record import Record

# How much worse one process a side may be, in thresholds, and the slowdown that is then to be as
# surely caught after any other number of processes. The host's clock is far noisier.
_ON_THE_DEVICE, _ON_THE_HOST = (0.5, 1.5), (0.75, 2.0)


def ran_the_same_code(before: Record | None, after: Record | None) -> bool:
    return bool(before and after and before.signature and before.signature == after.signature)


def ratio_of_medians(before: Sequence[float], after: Sequence[float]) -> float:
    return ratio_interval([statistics.median(before)], [statistics.median(after)], 0.5).ratio


def is_host_timed(series: Series, record: Record | None) -> bool:
    metric = series.judged_by.metric
    by_the_host = record is not None and record.method in ("host", "steps")
    return metric == "host_time" or (by_the_host and metric != "rank_memory")


def agree(
    before: Sequence[float], after: Sequence[float], verdict: Verdict, on_the_host: bool
) -> bool:
    """The more processes there are, the closer to the threshold their medians may be."""
    ratio = ratio_of_medians(before, after)
    cost = (1 / ratio if ratio > 0 else math.inf) if verdict.higher_is_better else ratio
    at_first, to_catch = _ON_THE_HOST if on_the_host else _ON_THE_DEVICE
    processes = 2 / (1 / len(before) + 1 / len(after))
    allowed = min(to_catch - (to_catch - at_first) / math.sqrt(processes), 1)
    return 1 / (1 + verdict.threshold) < cost < 1 + allowed * verdict.threshold


def is_a_shorter_tail(series: Series, verdict: Verdict | None) -> bool:
    """One interruption can make a tail look shorter, while a real gain would move the median."""
    return series.metric.startswith("step_times") and bool(verdict and verdict.cost.ratio < 1)
