"""A benchmark, its cases, and their series."""

import itertools
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

from kernelwatch.model.metrics import METRICS, process_values
from kernelwatch.model.record import Bound, CaseKey, Params, Point, Record
from kernelwatch.model.units import could_be_either, is_rate

_UNIT_OF_PREFIX = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
# The one parameter of a program's calls. Its values read "n=1024, provider='ours'".
NAMED_VALUES = "named values"
_NAMED_VALUE = re.compile(r"([\w.]+)=((?:'[^']*'|.)*?)(?:, (?=[\w.]+=)|$)", re.DOTALL)
_PROVIDER = re.compile(r"[\w.]*(provider|backend|impl|implementation)|at")


@dataclass(frozen=True, eq=False)
class Benchmark:
    """An entry of benchmarks.json, whose keys these fields are named after.

    It is known by its name, so the cases of two suites can be matched.
    """

    name: str
    unit: str = ""
    version: str | None = None
    param_names: Params = ()
    params: tuple[Params, ...] = ()
    peers: Params = ()
    peer_cases: frozenset[Params] = frozenset()  # those that the setting "peers" names
    threshold: float | None = None
    higher_is_better: bool = False
    derived_from: str | None = None
    metric: str = "value"
    type: str = ""
    rounds: int = 1
    timeout: float = 60.0
    setup_cache_key: str | None = None
    setup_cache_timeout: float | None = None
    world_size: int | Literal["parameter"] | None = None
    own_process: bool = False
    has_check: bool = False
    script: str | None = None  # its program: a file relative to asv.conf.json, and any options
    holds_kernel: bool = False  # what it times is in the script, not in a measured package
    bound: Bound | None = None  # if that is known without measuring the GPU's limits
    recorded_calls: tuple[str, int] | None = None  # its file, and how often the run called it
    terms: tuple[tuple[str, Params, int], ...] = ()  # of a sum: each case, and its calls
    pretty_name: str | None = None
    doc: str | None = None
    code: str | None = None
    entry: Mapping[str, Any] = field(default_factory=dict, repr=False)  # empty if it is not listed

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> "Benchmark":
        known = {f.name: entry[f.name] for f in fields(cls) if entry.get(f.name) is not None}
        known |= {name: tuple(known.get(name, ())) for name in ("param_names", "peers")}
        known["params"] = tuple(map(tuple, known.get("params", ())))
        known["peer_cases"] = frozenset(map(tuple, known.get("peer_cases", ())))
        known.setdefault("higher_is_better", is_rate(str(entry.get("unit"))))
        return cls(**{**known, "entry": entry})

    @classmethod
    def unlisted(cls, name: str) -> "Benchmark":
        return cls(name, _UNIT_OF_PREFIX.get(name.rpartition(".")[2].partition("_")[0], ""))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Benchmark) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def parts(self) -> dict[CaseKey, int]:
        return {(name, tuple(params)): calls for name, params, calls in self.terms}

    def named(self, params: Params) -> dict[str, str]:
        if self.param_names == (NAMED_VALUES,):
            return dict(_NAMED_VALUE.findall(", ".join(params)))
        return dict(zip(self.param_names, params, strict=False))

    def is_provider(self, name: str) -> bool:
        """A class says "provider". A program has words of its own."""
        has_own_words = self.param_names == (NAMED_VALUES,)
        return bool(_PROVIDER.fullmatch(name)) if has_own_words else name == "provider"

    @property
    def is_timed(self) -> bool:
        is_raw = self.name.rpartition(".")[2].lower().startswith("timeraw")
        return self.type == "time" and not is_raw

    @property
    def direction_is_assumed(self) -> bool:
        return "higher_is_better" not in self.entry and could_be_either(self.unit)

    @property
    def measures_its_process(self) -> bool:
        return self.type == "peakmemory"

    @property
    def restates_time(self) -> bool:
        return self.metric in METRICS and METRICS[self.metric].is_rate


@dataclass(frozen=True)
class Case:
    """What is run: a benchmark at one value of each parameter."""

    benchmark: Benchmark
    params: Params = ()

    @property
    def key(self) -> CaseKey:
        return self.benchmark.name, self.params

    @property
    def name(self) -> str:
        return case_name(*self.key)

    @cached_property
    def provider(self) -> str | None:
        named = self.benchmark.named(self.params)
        return next((named[name] for name in named if self.benchmark.is_provider(name)), None)

    @property
    def is_peer(self) -> bool:
        return self.provider in self.benchmark.peers or self.params in self.benchmark.peer_cases

    @cached_property
    def shape(self) -> Params:
        """These are the parameters but for the provider."""
        if self.provider is None:
            return self.params
        named = self.benchmark.named(self.params)
        return tuple(f"{k}={v}" for k, v in named.items() if not self.benchmark.is_provider(k))

    @property
    def world_size(self) -> int | None:
        size = self.benchmark.world_size
        return int(self.benchmark.named(self.params)["world_size"]) if size == "parameter" else size


@dataclass(frozen=True)
class Series:
    """What is judged: one metric of a case. `benchmark` is the case's own, or derived from it."""

    case: Case
    benchmark: Benchmark

    @classmethod
    def of(cls, name: str, params: Params, benchmarks: Mapping[str, Benchmark]) -> "Series":
        source = own = benchmarks.get(name) or Benchmark.unlisted(name)
        if own.derived_from:
            source = benchmarks.get(own.derived_from) or replace(
                own, name=own.derived_from, derived_from=None, metric="value"
            )
        return cls(Case(source, params), own)

    @property
    def key(self) -> CaseKey:
        return self.benchmark.name, self.case.params

    @property
    def name(self) -> str:
        return case_name(*self.key)

    @property
    def long_name(self) -> str:
        names, params = self.benchmark.param_names, self.case.params
        if len(names) != len(params) or names == (NAMED_VALUES,):
            return self.name
        return case_name(self.benchmark.name, map("=".join, zip(names, params, strict=True)))

    @property
    def metric(self) -> str:
        return self.benchmark.metric

    def point(self, record: Record | None) -> Point:
        """Returns what storing the record would give."""
        if record is None:
            return Point()
        values = process_values(record, self.metric)
        value = statistics.median(values) if values else math.nan
        return Point(None if record.status == "failed" else value, record=record)

    @property
    def judged_by(self) -> "Series":
        """A rate restates a time, so it takes the time's threshold and verdict."""
        return Series(self.case, self.case.benchmark) if self.benchmark.restates_time else self

    @property
    def can_regress(self) -> bool:
        """Peers cannot, being controls, and nor can rates and sums, which count a time twice."""
        return not (self.case.is_peer or self.benchmark.restates_time or self.benchmark.parts)


def all_series(benchmarks: Iterable[Benchmark]) -> Iterator[Series]:
    by_name = {benchmark.name: benchmark for benchmark in benchmarks}
    for name, benchmark in by_name.items():
        for params in itertools.product(*benchmark.params):
            yield Series.of(name, params, by_name)


def cases_of(series: Iterable[Series]) -> list[Case]:
    return list(dict.fromkeys(each.case for each in series))


def by_world_size(cases: Iterable[Case]) -> list[Case]:
    """Sorts them to start the fewest processes, with the cases that need no ranks last."""
    return sorted(cases, key=lambda case: -(case.world_size or 0))


def case_name(benchmark: str, params: Iterable[str]) -> str:
    """This is the name as it is printed, and as `--bench` matches it."""
    return f"{benchmark}({values})" if (values := ", ".join(params)) else benchmark
