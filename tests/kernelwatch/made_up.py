"""Series and histories that exist only in memory, without evidence."""

from pathlib import Path

import numpy as np

from kernelwatch.model.case import Series
from kernelwatch.model.digests import Digest, Sketch
from kernelwatch.store.history import History, Result, Track
from kernelwatch.store.stored_result import StoredResult


def series_of(benchmark, *params):
    return Series.of(benchmark.name, params, {benchmark.name: benchmark})


def digest(scale=1, inputs="in", is_checked=False):
    """Of one output, whose tolerance is 1%."""
    numbers = tuple(round(scale * each) for each in (1000, -1000, 1000, 1000, -1000, 1000, 1000))
    sketch = Sketch("y", "float32[8]", 0, (abs(numbers[0]), *numbers[1:]), 0.01)
    return Digest(inputs, (sketch,), is_checked)


def track_of(benchmark, values, *params, versions=None):
    versions = np.array(versions or [None] * len(values), object)
    return Track(series_of(benchmark, *params), values, np.zeros(len(values), bool), versions)


def history_of(tracks, gpu_at=lambda index: "one"):
    results = tuple(
        Result(Path("absent.json"), "m", "e", str(index), index, setup={"gpu": gpu_at(index)})
        for index in range(len(tracks[0].values))
    )
    nothing = StoredResult.read(Path("absent.json"), {}, warn=lambda _: None)
    return History("m", "e", results, tuple(tracks), lambda _: nothing)
