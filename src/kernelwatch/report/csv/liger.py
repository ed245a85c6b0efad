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
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.methods import PASSES, Method, Track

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
    selections: Sequence[Selection], evidence: EvidenceLookup, x_name: str | None = None
) -> Iterator[Sequence[Cell]]:
    """`x_name` is the parameter for the x axis, in the benchmarks that have it."""
    yield _COLUMNS
    for selection in selections:
        tracks = [
            track
            for track in selection.tracks
            if track.benchmark.unit in _METRICS and track.metric in _EXPORTED
        ]
        for index in selection.runs:
            for track in tracks:
                if math.isfinite(track.values[index]):
                    yield _row(selection, track, index, evidence, x_name)


def _row(
    selection: Selection, track: Track, index: int, evidence: EvidenceLookup, x_name: str | None
) -> list[Cell]:
    method, run = selection.method, selection.history.runs[index]
    metric, unit, factor = _METRICS[track.benchmark.unit]
    record = evidence.record(track.part_at(index), run)
    processes = process_values(record, track.metric) if record else []
    spread = factor * np.percentile(processes, [20, 80]) if processes else (None, None)

    labels = method.labels(track.params)
    provider = labels.pop("provider", "")
    kernel, mode = _kernel_and_mode(method, labels)
    if x_name is None or x_name not in labels:
        x_name = "" if method.size_axis is None else method.param_names[method.size_axis]
    x_value = labels.pop(x_name, "")
    gpu = record.system.gpu if record else run.setup.get("gpu")
    return [
        *(kernel, provider, mode, metric, unit, x_name, x_name, x_value),
        factor * track.values[index],
        *spread,
        json.dumps({name: _typed(text) for name, text in labels.items()}),
        "" if gpu in (None, "none") else str(gpu),
        utc_time(record.started_at if record else run.started_at or run.date, "%Y-%m-%d %H:%M:%S"),
        # The version of the measured code, which here is a commit.
        run.commit,
    ]


def _kernel_and_mode(method: Method, labels: dict[str, str]) -> tuple[str, str]:
    """The mode is a parameter, which is taken out of `labels`, or else the method's name."""
    for name, axis in zip(method.param_names, method.axes, strict=True):
        if name in labels and set(axis.values()) <= PASSES:
            return method.name, labels.pop(name)
    owner, _, function = method.name.rpartition(".")
    mode = re.sub(r"^(time|track|peakmem|mem)_", "", function)
    return (owner, mode) if owner and mode in PASSES else (method.name, "forward")


def _typed(text: str) -> Any:
    """A parameter as JSON would have it: 128 and true rather than their text."""
    words = {"True": True, "False": False, "None": None}
    for number in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if math.isfinite(value := number(text)):
                return value
    return words.get(text, text)
