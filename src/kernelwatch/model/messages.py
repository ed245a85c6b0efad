"""What the scheduler and its workers say to each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from kernelwatch.model.case import Case
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.limits import cut_message
from kernelwatch.model.record import Bound, Ranks, Record, TimerName
from kernelwatch.model.scripts import Scripts


@dataclass(frozen=True)
class Seat:
    """A worker's place among the ranks."""

    rank: int
    ranks: Ranks
    rendezvous: str  # a file that all of them open


@dataclass(frozen=True)
class Target:
    """Where a worker finds one commit's code, and the benchmarks to run on it."""

    benchmark_dir: str = ""
    scripts: Scripts = field(default_factory=lambda: Scripts(Path()))
    script: str | None = None  # the one that this worker runs, in place of the benchmark classes
    packages: tuple[str, ...] = ()  # the measured ones
    pins: dict[str, str] = field(default_factory=dict)  # top-level package -> its only folder
    environ: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)  # from `--attribute`
    renamed: dict[str, str] = field(default_factory=dict)
    gpu_uuid: str | None = None
    seat: Seat | None = None


@dataclass(frozen=True)
class Measure:
    """Measure a case once, in the way that earlier rounds did."""

    case: Case
    cache_folder: str | None = None
    timer: TimerName | None = None
    calls: int | None = None
    bound: Bound | None = None  # if it is given, the GPU's limits are not measured again
    is_rehearsal: bool = False  # ranks only call and check the case, to be ready for timing it


# "counters" is for a worker that runs under Nsight Compute, which gathers them.
Detail = Literal["times", "machine_code", "counters"]


@dataclass(frozen=True)
class Inspect:
    """Find out what a case launches. A worker that does so never measures."""

    case: Case
    cache_folder: str | None = None
    wanted: frozenset[Detail] = frozenset()
    timed_by: TimerName | None = None


@dataclass(frozen=True)
class Reply:
    record: Record
    retire: bool = False  # the worker is no longer fit to measure
    ask_again_with: TimerName | None = None
    out_of_memory: bool = False
    inspection: Inspection | None = None


@dataclass(frozen=True)
class Call:
    """Run one of the worker's own methods. The answer is its result, or a `Failure`."""

    method: str
    arguments: tuple[Any, ...] = ()


@dataclass
class Failure:
    reason: str
    absent: bool = False  # the commit lacks what the benchmark needs

    def __post_init__(self) -> None:
        self.reason = cut_message(self.reason)

    @property
    def summary(self) -> str:
        return self.reason.partition("\n")[0]

    def record(self, case: Case) -> Record:
        return new_record(case, status="skipped" if self.absent else "failed", reason=self.reason)


def new_record(case: Case, **facts: Any) -> Record:
    return Record(*case.key, case.benchmark.version or "", **facts)
