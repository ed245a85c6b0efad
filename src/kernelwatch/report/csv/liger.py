"""Times and peak memory in the columns of Liger-Kernel's benchmark CSV."""

import contextlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelwatch.model.metrics import process_values
from kernelwatch.report.csv.cells import Cell, utc_time
from kernelwatch.report.csv.tidy import Selection
from kernelwatch.store.families import PASSES, Family
from kernelwatch.store.history import Track

_COLUMNS = (
    "kernel_name", "kernel_provider", "kernel_operation_mode", "metric_name", "metric_unit",
    "x_name", "x_label", "x_value", "y_value_50", "y_value_20", "y_value_80",
    "extra_benchmark_config_str", "gpu_name", "timestamp", "liger_version",
)  # fmt: skip
# Per unit of ours: the metric's name, its unit, and how many of those make one of ours.
_METRICS = {
    "seconds": ("speed", "ms", 1e3),
    "ms": ("speed", "ms", 1.0),
    "bytes": ("memory", "MB", 2.0**-20),
}
# One time and one size per case: the format has no column that would tell several apart.
_EXPORTED = ("value", "peak_memory", "rank_memory")


def liger_rows(
    selections: Sequence[Selection], x_name: str | None = None
) -> Iterator[Sequence[Cell]]:
    """`x_name` is the parameter for the x axis, in the benchmarks that have it."""
    yield _COLUMNS
    for selection in selections:
        tracks = [
            track
            for track in selection.tracks
            if track.series.benchmark.unit in _METRICS and track.series.metric in _EXPORTED
        ]
        for index in selection.results:
            for track in tracks:
                if math.isfinite(track.values[index]):
                    yield _row(selection, track, index, x_name)


def _row(selection: Selection, track: Track, index: int, x_name: str | None) -> list[Cell]:
    family, result = selection.family, selection.history.results[index]
    metric, unit, factor = _METRICS[track.series.benchmark.unit]
    record = selection.history.point(track.series, result).record
    processes = process_values(record, track.series.metric) if record else []
    spread = factor * np.percentile(processes, [20, 80]) if processes else (None, None)

    labels = family.labels(track.series.case.params)
    provider = "" if (at := family.provider_axis) is None else labels.pop(family.param_names[at])
    kernel, mode = _kernel_and_mode(family, labels)
    if x_name is None or x_name not in labels:
        x_name = "" if family.size_axis is None else family.param_names[family.size_axis]
    x_value = labels.pop(x_name, "")
    gpu = record.system.gpu if record else result.setup.get("gpu")
    measured_at = record.started_at if record else result.started_at or result.date
    return [
        *(kernel, provider, mode, metric, unit, x_name, x_name, x_value),
        factor * track.values[index],
        *spread,
        json.dumps({name: _typed(text) for name, text in labels.items()}),
        "" if gpu in (None, "none") else str(gpu),
        utc_time(measured_at, "%Y-%m-%d %H:%M:%S"),
        # The version of the measured code, which here is a commit.
        result.commit,
    ]


def _kernel_and_mode(family: Family, labels: dict[str, str]) -> tuple[str, str]:
    """The mode is a parameter, which is taken out of `labels`, or else the benchmark's name."""
    for name, axis in zip(family.param_names, family.axes, strict=True):
        if name in labels and set(axis.values()) <= PASSES:
            return family.name, labels.pop(name)
    owner, _, function = family.name.rpartition(".")
    mode = re.sub(r"^(time|track|peakmem|mem)_", "", function)
    return (owner, mode) if owner and mode in PASSES else (family.name, "forward")


def _typed(text: str) -> Any:
    """Converts a parameter for JSON, so that 128 and True are not text."""
    words = {"True": True, "False": False, "None": None}
    for number in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(value := number(text)):
                return value
    return words.get(text, text)
