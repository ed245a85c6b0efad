"""The smallest change of a series that matters."""

from kernelwatch.model.case import Series
from kernelwatch.model.metrics import HOST_TIMED
from kernelwatch.model.record import DEVICE_TIMERS, Origin, Record
from kernelwatch.model.settings import Settings

_MEMORY_BOUND, _COMPUTE_BOUND = 0.01, 0.03


def threshold_for(
    series: Series,
    record: Record | Origin | None,
    settings: Settings,
    without_evidence: float = HOST_TIMED,
) -> float:
    """The setting comes first, then the benchmark's own threshold, and then the timer's default."""
    if (threshold := settings.threshold_of(series)) is not None:
        return threshold
    benchmark = series.judged_by.benchmark
    if benchmark.threshold is not None:
        return benchmark.threshold
    if benchmark.metric in ("peak_memory", "rank_memory"):
        return _MEMORY_BOUND
    if benchmark.metric == "host_time":
        return HOST_TIMED
    if record is None:
        return without_evidence
    if record.method in DEVICE_TIMERS:
        return _COMPUTE_BOUND if record.bound == "compute" else _MEMORY_BOUND
    return HOST_TIMED
