"""What a host is asked to do with a build, and what it answers."""

from dataclasses import dataclass, field
from typing import Literal

from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Ranks, TimerName
from kernelwatch.model.sample import Calibration, NoAnswer, Sample

Detail = Literal["times", "machine_code"]


@dataclass(frozen=True)
class Describe:
    """List the benchmarks of one script or, without one, those of the classes."""

    script: str | None
    timeout: float


@dataclass(frozen=True)
class Time:
    """Take one sample of a case."""

    case: Case
    calibration: Calibration = Calibration()  # noqa: RUF009
    is_rehearsal: bool = False  # ranks only call and check the case, to be ready for timing it
    restored: tuple[str, ...] = ()  # as an earlier process found
    wants_outputs: bool = False  # their summaries, which take a few more calls
    wants_pace: bool = False  # of the host, beside its time for a call
    seconds_of_repeats: float = 0.03  # to look for a rare wrong result in
    handover: str | None = None  # a file of inputs, to store if it is absent, and to use
    cache_folder: str | None = None  # of its `setup_cache`; the host fills this in


@dataclass(frozen=True)
class Trace:
    """Find out what a case launches. A worker that does so never times anything."""

    case: Case
    wanted: frozenset[Detail] = frozenset()
    timed_by: TimerName | None = None
    restored: tuple[str, ...] = ()  # as its timer found
    profiler: tuple[str, ...] = ()  # the command that starts the worker, and watches one call
    cache_folder: str | None = None


Task = Describe | Time | Trace
Answer = list[Benchmark] | Sample | Inspection | NoAnswer


@dataclass(frozen=True)
class Result:
    """The answer to one task, and what is known of the process that gave it."""

    answer: Answer
    libraries: dict[str, str] = field(default_factory=dict)  # the versions that it had loaded
    ranks: Ranks | None = None
    output: str = ""  # what it printed
    started_at: float = 0.0
    seconds: float = 0.0
