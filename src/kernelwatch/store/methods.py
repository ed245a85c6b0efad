"""A history arranged as people read it: by benchmark method, then by metric and case."""

import ast
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kernelwatch.model.metrics import METRICS
from kernelwatch.store.history import CaseHistory, Details, History
from kernelwatch.store.result_file import Benchmark

Params = tuple[str, ...]

PASSES = frozenset({"forward", "backward", "full"})


@dataclass(frozen=True, eq=False)
class Track:
    """One metric of one case, through all versions of its benchmark."""

    benchmark: Benchmark
    params: Params
    parts: tuple[CaseHistory, ...]
    values: NDArray[np.float64]
    details: Details

    @property
    def metric(self) -> str:
        return self.benchmark.metric or "value"

    @property
    def is_peer(self) -> bool:
        return self.parts[0].is_peer

    @property
    def present(self) -> NDArray[np.bool_]:
        """The runs that measured the case, or tried to."""
        return np.isfinite(self.values) | self.details.failed

    def part_at(self, index: int) -> CaseHistory:
        """The version that run `index` measured."""
        *earlier, last = self.parts
        return next((part for part in earlier if _present(part)[index]), last)


@dataclass(frozen=True, eq=False)
class Method:
    """A benchmark together with the series derived from it."""

    name: str
    param_names: Params
    benchmarks: tuple[Benchmark, ...]
    """One per metric, the method's own first."""
    tracks: tuple[Track, ...]
    is_current: bool
    """Whether benchmarks.json still lists it with these parameters."""

    @property
    def own_tracks(self) -> list[Track]:
        return [track for track in self.tracks if track.benchmark is self.benchmarks[0]]

    @cached_property
    def measured(self) -> list[int]:
        """The runs that hold any of its cases."""
        present = np.any([track.present for track in self.tracks], axis=0)
        return list(map(int, np.flatnonzero(present)))

    @cached_property
    def axes(self) -> list[dict[str, str]]:
        """Per parameter, the label of each stored value, in the order to show them in."""
        listed = self.benchmarks[0].params
        axes = []
        for position in range(len(self.param_names)):
            seen = dict.fromkeys(track.params[position] for track in self.tracks)
            known = listed[position] if position < len(listed) else ()
            values = list(dict.fromkeys([*(value for value in known if value in seen), *seen]))
            axes.append(_labels(sorted(values, key=float) if are_numbers(values) else values))
        return axes

    @property
    def provider_axis(self) -> int | None:
        return self.param_names.index("provider") if "provider" in self.param_names else None

    @cached_property
    def size_axis(self) -> int | None:
        """The likeliest problem size: the parameter with most values, numbers before words."""

        def rank(position: int) -> tuple[bool, bool, int, int]:
            axis = self.axes[position]
            is_switch = set(axis.values()) <= {"False", "True", *PASSES}
            is_size = not is_switch and self.param_names[position] != "world_size"
            return is_size, len(axis) > 1 and are_numbers(axis), len(axis), position

        others = (each for each in range(len(self.axes)) if each != self.provider_axis)
        return max(others, key=rank, default=None)

    def labels(self, params: Params) -> dict[str, str]:
        named = zip(self.param_names, self.axes, params, strict=True)
        return {name: axis[value] for name, axis, value in named}

    def provider(self, params: Params) -> str | None:
        return self.labels(params).get("provider")

    def shape(self, params: Params) -> Params:
        """The parameters but for the provider."""
        return tuple(value for at, value in enumerate(params) if at != self.provider_axis)


def methods_of(history: History) -> list[Method]:
    """Needs a history that was read with details."""
    groups: defaultdict[tuple[str, int], list[CaseHistory]] = defaultdict(list)
    for series in history.series:
        if _present(series).any():
            groups[series.benchmark.method, len(series.params)].append(series)
    return [_method(name, count, groups[name, count]) for name, count in sorted(groups)]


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


def _method(name: str, param_count: int, members: list[CaseHistory]) -> Method:
    def metric_order(benchmark: Benchmark) -> int:
        return list(METRICS).index(benchmark.metric) if benchmark.metric in METRICS else -1

    benchmarks = sorted(
        {each.benchmark.name: each.benchmark for each in members}.values(), key=metric_order
    )
    versions: defaultdict[tuple[str, Params], list[CaseHistory]] = defaultdict(list)
    for series in members:
        versions[series.benchmark.name, series.params].append(series)
    own = benchmarks[0]
    names = own.param_names
    if len(names) != param_count or len(set(names)) != param_count:
        names = tuple(f"param{position + 1}" for position in range(param_count))
    fits = len(own.param_names) == param_count
    if own.listed and not fits:
        name = f"{name} (when it had {param_count} parameter{'s' * (param_count != 1)})"
    tracks = tuple(map(_track, versions.values()))
    return Method(name, names, tuple(benchmarks), tracks, own.listed and fits)


def _track(parts: list[CaseHistory]) -> Track:
    first, *others = parts
    assert first.details is not None
    values, details = first.values, first.details
    for part in others:
        assert part.details is not None
        # A run holds one version of a benchmark, so the parts never overlap.
        values = np.fmax(values, part.values)
        details = Details(
            np.fmax(details.low, part.details.low),
            np.fmax(details.high, part.details.high),
            details.failed | part.details.failed,
        )
    return Track(first.benchmark, first.params, tuple(parts), values, details)


def _present(series: CaseHistory) -> NDArray[np.bool_]:
    assert series.details is not None
    return np.isfinite(series.values) | series.details.failed
