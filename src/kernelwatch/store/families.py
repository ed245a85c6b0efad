"""A history arranged as people read it: by benchmark, then by metric and case."""

import ast
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelwatch.model.case import NAMED_VALUES, Benchmark
from kernelwatch.model.grouping import grouped
from kernelwatch.model.metrics import METRICS
from kernelwatch.model.record import Params
from kernelwatch.model.units import counted
from kernelwatch.store.history import History, Track

PASSES = frozenset({"forward", "backward", "full"})
_ABSENT = "None"  # the name of a program's case leaves such a value out


@dataclass(frozen=True, eq=False)
class Family:
    """A benchmark together with the series derived from it."""

    name: str
    param_names: Params
    benchmarks: tuple[Benchmark, ...]  # one for each metric, the benchmark's own first
    tracks: tuple[Track, ...]
    is_current: bool  # benchmarks.json still lists it with these parameters
    has_named_values: bool = False  # then each of their names is a parameter here

    def values(self, params: Params) -> Params:
        """Returns a case's value on each axis."""
        if not self.has_named_values:
            return params
        named = self.benchmarks[0].named(params)
        return tuple(named.get(name, _ABSENT) for name in self.param_names)

    @cached_property
    def cases(self) -> dict[Params, Params]:
        return {each: self.values(each) for each in (t.series.case.params for t in self.tracks)}

    @cached_property
    def listed(self) -> list[Params]:
        """Gives the values that benchmarks.json has for each axis."""
        own = self.benchmarks[0].params
        if self.has_named_values:
            return list(zip(*(self.values((text,)) for text in own[0]), strict=True))
        return [own[at] if at < len(own) else () for at in range(len(self.param_names))]

    def for_charts(self) -> "Family":
        """Drops a program's values that follow from others, since no line could run along them."""
        kept, fixed = set(range(len(self.axes))), (self.provider_axis, self.size_axis)
        spare = [at for at in kept if self.has_named_values and at not in fixed]
        for is_number, at in sorted((are_numbers(self.axes[at]), at) for at in spare):
            # A peer that has another size is no rival.
            others = kept - {at, self.provider_axis if is_number else at}
            pairs = {(tuple(each[i] for i in others), each[at]) for each in self.cases.values()}
            if len(self.axes[at]) > 1 and len(pairs) == len(dict(pairs)):
                kept.remove(at)
        return replace(self, param_names=tuple(self.param_names[at] for at in sorted(kept)))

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
        axes = []
        for position, known in enumerate(self.listed):
            seen = dict.fromkeys(values[position] for values in self.cases.values())
            values = list(dict.fromkeys([*(value for value in known if value in seen), *seen]))
            axes.append(_labels(sorted(values, key=float) if are_numbers(values) else values))
        return axes

    @cached_property
    def provider_axis(self) -> int | None:
        """Unless its name tells, it is the parameter that sets the peers apart."""
        are_peers = {track.series.case.params: track.series.case.is_peer for track in self.tracks}

        def sets_peers_apart(at: int) -> bool:
            kinds = {(self.cases[params][at], is_peer) for params, is_peer in are_peers.items()}
            return len(kinds) == len(self.axes[at]) and len(set(are_peers.values())) > 1

        named = (
            i for i, name in enumerate(self.param_names) if self.benchmarks[0].is_provider(name)
        )
        return next(itertools.chain(named, filter(sets_peers_apart, range(len(self.axes)))), None)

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
        named = zip(self.param_names, self.axes, self.cases[params], strict=True)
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
    family = Family(name, names, tuple(benchmarks), tuple(tracks), is_listed and fits)
    if names != (NAMED_VALUES,):
        return family
    keys = {key for params in family.cases for key in benchmarks[0].named(params)}
    spread = replace(family, param_names=tuple(sorted(keys)), has_named_values=True)
    return spread if len(set(spread.cases.values())) == len(family.cases) else family
