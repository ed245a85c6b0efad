"""A history arranged as people read it: by benchmark, then by metric and case."""

import ast
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelwatch.model.case import Benchmark
from kernelwatch.model.grouping import grouped
from kernelwatch.model.metrics import METRICS
from kernelwatch.model.record import Params
from kernelwatch.model.units import counted
from kernelwatch.store.history import History, Track

PASSES = frozenset({"forward", "backward", "full"})


@dataclass(frozen=True, eq=False)
class Family:
    """A benchmark together with the series derived from it."""

    name: str
    param_names: Params
    benchmarks: tuple[Benchmark, ...]  # one for each metric, the benchmark's own first
    tracks: tuple[Track, ...]
    is_current: bool  # benchmarks.json still lists it with these parameters

    @property
    def source(self) -> str:
        """Returns the name of the benchmark that is run."""
        return self.tracks[0].series.case.benchmark.name

    @property
    def own_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.series.benchmark == self.benchmarks[0]]

    @cached_property
    def measured(self) -> list[int]:
        present = np.any([track.present for track in self.tracks], axis=0)
        return list(map(int, np.flatnonzero(present)))

    @cached_property
    def axes(self) -> list[dict[str, str]]:
        """Labels the stored values of each parameter, in the order to show them in."""
        listed = self.benchmarks[0].params
        axes = []
        for position in range(len(self.param_names)):
            seen = dict.fromkeys(track.series.case.params[position] for track in self.tracks)
            known = listed[position] if position < len(listed) else ()
            values = list(dict.fromkeys([*(value for value in known if value in seen), *seen]))
            axes.append(_labels(sorted(values, key=float) if are_numbers(values) else values))
        return axes

    @property
    def provider_axis(self) -> int | None:
        return self.param_names.index("provider") if "provider" in self.param_names else None

    @cached_property
    def size_axis(self) -> int | None:
        """Guesses the problem size: the parameter with most values, numbers before words."""

        def likelihood(position: int) -> tuple[bool, bool, int, int]:
            axis = self.axes[position]
            is_switch = set(axis.values()) <= {"False", "True", *PASSES}
            is_size = not is_switch and self.param_names[position] != "world_size"
            return is_size, len(axis) > 1 and are_numbers(axis), len(axis), position

        others = (each for each in range(len(self.axes)) if each != self.provider_axis)
        return max(others, key=likelihood, default=None)

    def labels(self, params: Params) -> dict[str, str]:
        named = zip(self.param_names, self.axes, params, strict=True)
        return {name: axis[value] for name, axis, value in named}


def families_of(history: History) -> list[Family]:
    present = (track for track in history.tracks if track.present.any())
    groups = grouped(present, lambda t: (t.series.case.benchmark.name, len(t.series.case.params)))
    return [_family(name, count, groups[name, count]) for name, count in sorted(groups)]


def label(stored: str) -> str:
    """asv stores a parameter's repr; a string reads better without its quotes."""
    if stored[:1] not in ("'", '"'):
        return stored
    try:
        value = ast.literal_eval(stored)
    except (ValueError, SyntaxError):
        return stored
    return value if isinstance(value, str) and value.strip() else stored


def are_numbers(values: Iterable[str]) -> bool:
    try:
        return all(math.isfinite(float(value)) for value in values)
    except ValueError:
        return False


def _labels(values: Sequence[str]) -> dict[str, str]:
    uses = Counter(map(label, values))
    return {value: label(value) if uses[label(value)] == 1 else value for value in values}


def _family(name: str, param_count: int, tracks: list[Track]) -> Family:
    def metric_order(benchmark: Benchmark) -> int:
        return list(METRICS).index(benchmark.metric) if benchmark.metric in METRICS else -1

    benchmarks = sorted(dict.fromkeys(t.series.benchmark for t in tracks), key=metric_order)
    names, is_listed = benchmarks[0].param_names, bool(benchmarks[0].entry)
    fits = len(names) == param_count
    if len(set(names)) != param_count or not fits:
        names = tuple(f"param{position + 1}" for position in range(param_count))
    if is_listed and not fits:
        name = f"{name} (when it had {counted(param_count, 'parameter')})"
    return Family(name, names, tuple(benchmarks), tuple(tracks), is_listed and fits)
