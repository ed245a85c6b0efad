"""The evidence of one measurement, and a stored value together with its evidence."""

import json
import math
import re
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from kernelwatch.model.digests import Digest

FORMAT = 1
# Raised when a change to the graph timer moves some results a little. The first is not written.
TIMER_REVISION = 2
# The host timer's first revision left stalls out. Only a time that has some differs from its.
WITHOUT_STALLS, WITH_STALLS = 2, 3
WRONG_OUTPUT, NOW_AND_THEN = "wrong output", "now and then"
_HUGE = 1e300
_SHORT_NAME_LENGTH = 48
# torch's kernels share a few names, and say what they do in their template arguments.
_OPERATION = re.compile(r"\b(?:\w*Functor\w*|\w+_kernel_cuda)\b")

Status = Literal["ok", "skipped", "failed"]
TimerName = Literal["graph", "events", "cupti", "host", "steps"]
DEVICE_TIMERS: tuple[TimerName, ...] = ("graph", "events", "cupti")
Bound = Literal["memory", "compute"]
Params = tuple[str, ...]  # the repr of each parameter's value
CaseKey = tuple[str, Params]


@dataclass(frozen=True)
class Launch:
    """A kernel that one call launches. Copies and fills have only a name and attributes."""

    name: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: int = 0
    spill_bytes: int | None = 0
    shared_bytes: int = 0
    code: str | None = None  # a hash of the machine code
    attributes: tuple[str, ...] = ()
    seconds: float | None = None
    count: int = 1  # in a long list, equal launches are one entry with their total time

    @property
    def is_transfer(self) -> bool:
        return self.name in ("memcpy", "memset")

    @property
    def short_name(self) -> str:
        name = self.name.removeprefix("void ").replace("(anonymous namespace)::", "")
        stem = name.partition("<")[0].partition("(")[0]
        operation = _OPERATION.search(name, len(stem))
        return stem[-_SHORT_NAME_LENGTH:] + (f"<{operation[0]}>" if operation else "")


@dataclass(frozen=True)
class Choice:
    """The configuration that an autotuned kernel ran with."""

    kernel: str
    code: str  # a hash of its source, without comments and candidates
    config: str
    times: dict[str, float] = field(default_factory=dict)  # each candidate's, over this one's


@dataclass(frozen=True)
class System:
    cpu: str = ""
    gpu: str | None = None
    gpu_uuid: str | None = None
    driver: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)  # of a record: those it had loaded

    def other_versions(self, after: "System") -> list[str]:
        """A library that only one lists is no difference: an earlier case may have loaded it."""
        return [
            f"{name} {version} -> {after.libraries[name]}"
            for name, version in self.libraries.items()
            if after.libraries.get(name, version) != version
        ]


@dataclass(frozen=True)
class GpuState:
    """The GPU while one process timed a case. None where NVML does not tell."""

    sm_clock_mhz: int | None = None
    throttle_reasons: tuple[str, ...] = ()
    other_processes: int | None = None


@dataclass(frozen=True)
class Ranks:
    world_size: int
    backend: str


@dataclass(frozen=True)
class Origin:
    """What a value came from: the code, the system, the timer and the data. Parts of a record."""

    signature: str | None = None
    system: System = field(default_factory=System)
    method: TimerName | None = None
    bound: Bound | None = None
    timer_revision: int | None = None
    overwrites: tuple[str, ...] | None = None
    restored: tuple[str, ...] | None = None
    digest: Digest | None = None


@dataclass(frozen=True)
class Record:
    """One case in one run: a line of evidence.

    `values` maps a metric to one number per process. The benchmark's own result is "value".
    """

    benchmark: str
    params: Params = ()
    version: str = ""
    run: str = ""
    started_at: float = 0.0
    quick: bool = False
    status: Status = "ok"
    reason: str | None = None
    values: dict[str, list[float]] = field(default_factory=dict)
    method: TimerName | None = None
    timer_revision: int | None = None
    calls: int | None = None
    cache: Literal["cold", "warm", "mixed"] | None = None
    load: Literal["burst"] | None = None
    bound: Bound | None = None
    bytes_moved: float | None = None
    flops: float | None = None
    tokens_per_step: float | None = None
    ranks: Ranks | None = None
    launches: tuple[Launch, ...] | None = None
    choices: tuple[Choice, ...] | None = None
    signature: str | None = None  # None is unknown, never "unchanged"
    no_signature: str | None = None  # why it could not be taken
    overwrites: tuple[str, ...] | None = None  # inputs that each call changed, and nothing restored
    restored: tuple[str, ...] | None = None  # inputs that were restored, without `mutates`
    digest: Digest | None = None  # of its outputs
    gpu_states: tuple[GpuState, ...] = ()
    retried: tuple[str, ...] | None = None  # how each process failed that a later one stood in for
    rounds: int | None = None  # how many processes the run meant to give it
    system: System = field(default_factory=System)

    @property
    def key(self) -> CaseKey:
        return self.benchmark, self.params

    @property
    def origin(self) -> Origin:
        return Origin(*(getattr(self, each.name) for each in fields(Origin)))

    @property
    def processes(self) -> int:
        return len(self.values.get("value", ()))

    @property
    def is_whole(self) -> bool:
        return not self.quick and (self.status != "ok" or self.processes >= (self.rounds or 0))

    @property
    def failure_kind(self) -> str:
        """This is the reason without its details, whose numbers may differ between shapes."""
        return re.sub(r"^rank \d+:? ", "", self.reason or "").partition(":")[0]

    @property
    def is_wrong(self) -> bool:
        return self.failure_kind == WRONG_OUTPUT

    def joined(self, later: "Record") -> "Record":
        """Adds a later process's record to this one. A failure or a skip leaves no values."""
        if self.status != "ok":
            return self
        if later.status != "ok":
            return replace(self, status=later.status, reason=later.reason, values={})
        return replace(
            self,
            values={name: old + later.values.get(name, []) for name, old in self.values.items()},
            gpu_states=self.gpu_states + later.gpu_states,
        )

    def after_round(self, number: int) -> "Record":
        values = {name: each[:number] for name, each in self.values.items()}
        return replace(self, values=values, gpu_states=self.gpu_states[:number])

    def to_json(self) -> str:
        present = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps({"format": FORMAT, **present}, default=as_dict, separators=(",", ":"))


_UNSAID_OF_LAUNCH = {"code": None, "attributes": (), "seconds": None, "count": 1}


def as_dict(part: object) -> dict[str, object]:
    if not isinstance(part, Launch):
        return vars(part)
    return {k: v for k, v in vars(part).items() if _UNSAID_OF_LAUNCH.get(k, ...) != v}


@dataclass(frozen=True)
class Point:
    """One series at one commit. As in asv, None is a failure and NaN was not measured."""

    value: float | None = math.nan
    stats: dict[str, float] = field(default_factory=dict)  # asv's: "q_25", "ci_99_a" and so on
    samples: list[float] | None = None
    version: str | None = None
    record: Record | None = None
    is_whole: bool = True  # false of a quick or unfinished measurement

    @property
    def status(self) -> Status:
        return "failed" if self.value is None else "skipped" if math.isnan(self.value) else "ok"

    @property
    def interval(self) -> tuple[float, float] | None:
        """This is asv's 99% interval, if it had several samples."""
        if self.stats.get("repeat") == 1 or not {"ci_99_a", "ci_99_b"} <= self.stats.keys():
            return None
        # Finite, since the site gets it as JSON.
        low, high = (max(-_HUGE, min(self.stats[end], _HUGE)) for end in ("ci_99_a", "ci_99_b"))
        return low, high
