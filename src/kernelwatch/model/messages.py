"""What the scheduler and its workers say to each other."""

from dataclasses import dataclass, field
from typing import Any

from kernelwatch.store.evidence import CaseKey, Method, Ranks, Record

# Part of every benchmark's version. Raise it when a change to the timers moves the numbers, so
# that history starts a new series instead of showing a regression.
TIMING_PROTOCOL = 1


@dataclass(frozen=True)
class Seat:
    """A worker's place among the ranks."""

    rank: int
    ranks: Ranks
    rendezvous: str  # a file that all of them open


@dataclass(frozen=True)
class Target:
    """One commit's code under one benchmark suite."""

    benchmark_dir: str
    pins: dict[str, str] = field(default_factory=dict)  # top-level package -> its only folder
    environ: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)  # from `--attribute`
    gpu_uuid: str | None = None
    seat: Seat | None = None


@dataclass(frozen=True)
class Case:
    """A benchmark method at one parameter combination."""

    benchmark: str
    index: int
    params: tuple[str, ...]
    version: str
    timeout: float
    rounds: int = 1
    setup_cache: str | None = None
    setup_cache_timeout: float = 60.0
    timed: bool = True
    alone: bool = False  # it measures its whole process, as `peakmem_` does
    world_size: int | None = None  # None: no process group
    higher_is_better: bool = False

    @property
    def key(self) -> CaseKey:
        return self.benchmark, self.params


@dataclass(frozen=True)
class Request:
    """Measure a case once, in the way that earlier rounds did."""

    case: Case
    cache_folder: str | None = None
    method: Method | None = None
    calls: int | None = None


@dataclass(frozen=True)
class Reply:
    record: Record
    retire: bool = False  # the worker is no longer fit to measure
    capture_failed: bool = False
    out_of_memory: bool = False


@dataclass(frozen=True)
class Call:
    """Run one of the worker's own methods. The answer is its result, or a `Failure`."""

    method: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Failure:
    reason: str
    absent: bool = False  # the commit lacks what the benchmark needs
