"""The series that follow from one measurement of a `time_` method."""

import re
from dataclasses import dataclass

from kernelwatch.model.record import Record


@dataclass(frozen=True)
class Metric:
    unit: str
    # A rate restates the time: higher is better, and it takes the time's verdict.
    is_rate: bool
    # The benchmark gets this series if its code mentions one of these names.
    mentions: frozenset[str] | None  # None: whatever it mentions
    # Whether it is a series of benchmarks with a world size, or of those without. None: of both.
    ranked: bool | None = None
    # Its threshold, in multiples of the method's. None: the judge's default for the metric.
    tolerance: float | None = None


# The default threshold of whatever the host's clock times.
HOST_TIMED = 0.10
# The seconds that a fixed piece of work took on the host, between the calls. It is no series.
HOST_PACE = "host_pace"

# The number that a script's function makes of the time. Its unit and direction are the script's.
SCRIPT = "script"

_WORK = frozenset({"bytes_moved", "flops"})
_GPU_LIBRARIES = frozenset({"torch", "cupy", "jax", "numba", "pycuda", "warp"})
# The fewer steps lie beyond a percentile, the more a single interruption moves it.
_TOLERANCE_OF_PERCENTILE = {50: 1, 90: 2, 95: 5, 99: 10, 99.9: 30}
STEP_PERCENTILES = {f"step_times_{percent}": percent for percent in _TOLERANCE_OF_PERCENTILE}

METRICS = {
    "bandwidth": Metric("GB/s", True, frozenset({"bytes_moved"})),
    "tflops": Metric("TFLOP/s", True, frozenset({"flops"})),
    "limit_share": Metric("%", True, _WORK, ranked=False),
    "host_time": Metric("seconds", False, _WORK | _GPU_LIBRARIES, ranked=False),
    "peak_memory": Metric("bytes", False, _WORK | {"torch"}, ranked=False),
    "step_times": Metric("ms", False, None, ranked=True, tolerance=1.5),
    **{
        name: Metric("ms", False, None, ranked=True, tolerance=_TOLERANCE_OF_PERCENTILE[percent])
        for name, percent in STEP_PERCENTILES.items()
    },
    "token_rate": Metric("tokens/s", True, frozenset({"tokens_per_step"}), ranked=True),
    "rank_memory": Metric("bytes", False, None, ranked=True),
    SCRIPT: Metric("", True, frozenset()),
}


def is_threshold(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 100


def derived_name(benchmark: str, metric: str) -> str:
    stem = re.sub(r"(^|\.)(time_|Time)([^.]+)$", r"\1track_\3", benchmark)
    # To asv, a dot in a name separates a class from its method.
    return f"{stem}_{metric.replace('.', '_')}"


def process_values(record: Record, metric: str) -> list[float]:
    """Returns a number for each process, or none if the record lacks the metric."""
    times = record.values.get("value", [])
    if metric == "bandwidth":
        return [record.bytes_moved / t / 1e9 for t in times if t] if record.bytes_moved else []
    if metric == "tflops":
        return [record.flops / t / 1e12 for t in times if t] if record.flops else []
    if metric == "token_rate":
        return [record.tokens_per_step / t for t in times if t] if record.tokens_per_step else []
    if metric == "limit_share":
        least = record.values.get("limit_time", [])
        return [100 * best / t for best, t in zip(least, times, strict=False) if t]
    return record.values.get(metric, [])
