"""Whether two results ran the same, and then agree well enough to need no more processes.

site/static/judge.js repeats these rules.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwatch.compare.intervals import ratio_interval
from kernelwatch.compare.verdicts import Verdict
from kernelwatch.model.case import Series
from kernelwatch.model.record import Origin, Record

# How much worse one process a side may be, in thresholds, and the slowdown that is then to be as
# surely caught after any other number of processes. The host's clock is far noisier.
ON_THE_DEVICE, ON_THE_HOST, CLOSELY = (0.5, 1.5), (0.75, 2.0), (0.05, 1.25)
_MOST_NOISE = 0.75  # between processes, in thresholds


def ran_the_same_code(before: Record | None, after: Record | None) -> bool:
    return bool(before and after and before.signature and before.signature == after.signature)


def ratio_of_medians(before: Sequence[float], after: Sequence[float]) -> float:
    return ratio_interval([statistics.median(before)], [statistics.median(after)], 0.5).ratio


def is_host_timed(series: Series, record: Record | None) -> bool:
    metric = series.judged_by.metric
    by_the_host = record is not None and record.method in ("host", "steps")
    return metric == "host_time" or (by_the_host and metric != "rank_memory")


def agree(
    before: Sequence[float], after: Sequence[float], verdict: Verdict, limits: tuple[float, float]
) -> bool:
    """The more processes there are, the closer to the threshold their medians may be."""
    ratio = ratio_of_medians(before, after)
    cost = (1 / ratio if ratio > 0 else math.inf) if verdict.higher_is_better else ratio
    at_first, to_catch = limits
    processes = 2 / (1 / len(before) + 1 / len(after))
    allowed = min(to_catch - (to_catch - at_first) / math.sqrt(processes), 1)
    return 1 / (1 + verdict.threshold) < cost < 1 + allowed * verdict.threshold


def are_steady(before: Sequence[float], after: Sequence[float], verdict: Verdict) -> bool:
    """On a busy host, medians agree by chance too often to settle anything."""
    return noise_of(before, after) < _MOST_NOISE * verdict.threshold


def noise_of(before: Sequence[float], after: Sequence[float]) -> float:
    """Returns the relative deviation between one side's processes, or zero if none shows it."""
    sides = [each for each in (before, after) if len(each) > 1 and min(each) > 0]
    variances = [statistics.variance(map(math.log, each)) for each in sides]
    return math.sqrt(statistics.fmean(variances or [0]))


def is_a_shorter_tail(series: Series, verdict: Verdict | None) -> bool:
    """One interruption can make a tail look shorter, while a real gain would move the median."""
    return series.metric.startswith("step_times") and bool(verdict and verdict.cost.ratio < 1)


@dataclass(frozen=True)
class Difference:
    """What differs between two results. None means that it is unknown."""

    sources: bool | None
    signature: bool | None
    software: bool  # the driver or a library
    hardware: bool  # the model of the GPU or of the CPU
    card: bool

    @property
    def is_nothing(self) -> bool:
        """Tells whether the commit has nothing to answer for. Other hardware is not its doing."""
        return self.sources is False and not (self.signature or self.software)


def difference_of(sources: bool | None, old: Origin | None, new: Origin | None) -> Difference:
    if not (old and new):
        return Difference(sources, None, software=False, hardware=False, card=False)
    was, now = old.system, new.system
    return Difference(
        sources,
        old.signature != new.signature if old.signature and new.signature else None,
        software=was.driver != now.driver or bool(was.other_versions(now)),
        hardware=(was.gpu, was.cpu) != (now.gpu, now.cpu),
        card=was.gpu_uuid != now.gpu_uuid,
    )
