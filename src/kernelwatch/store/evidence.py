"""The evidence behind a result: a JSON Lines file beside it, one line per case and run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from kernelwatch.store.files import folder_lock, write_atomically

FORMAT = 1

Status = Literal["ok", "skipped", "failed"]
Method = Literal["graph", "events", "host", "steps"]
CaseKey = tuple[str, tuple[str, ...]]


@dataclass(frozen=True)
class Launch:
    """A kernel that one call launches. Copies and fills have only a name."""

    name: str
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: int = 0
    spill_bytes: int | None = 0
    shared_bytes: int = 0


@dataclass(frozen=True)
class System:
    """What a case ran on."""

    cpu: str = ""
    gpu: str | None = None
    gpu_uuid: str | None = None
    driver: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class GpuState:
    """The GPU while one process timed a case. None where NVML does not tell."""

    sm_clock_mhz: int | None = None
    throttle_reasons: tuple[str, ...] = ()
    other_processes: int | None = None


@dataclass(frozen=True)
class Ranks:
    """The process group that a case ran in."""

    world_size: int
    backend: str


@dataclass(frozen=True)
class Record:
    """One benchmark method at one parameter combination, in one run.

    `values` maps a metric to one number per process. The method's own result is "value".
    """

    benchmark: str
    params: tuple[str, ...] = ()
    version: str = ""
    run: str = ""
    started_at: float = 0.0
    quick: bool = False
    status: Status = "ok"
    reason: str | None = None
    values: dict[str, list[float]] = field(default_factory=dict)
    method: Method | None = None
    calls: int | None = None
    cache: Literal["cold", "warm"] | None = None
    load: Literal["burst"] | None = None
    bound: Literal["memory", "compute"] | None = None
    bytes_moved: float | None = None
    flops: float | None = None
    tokens_per_step: float | None = None
    ranks: Ranks | None = None
    launches: tuple[Launch, ...] | None = None
    gpu_states: tuple[GpuState, ...] = ()
    system: System = field(default_factory=System)

    @property
    def key(self) -> CaseKey:
        return self.benchmark, self.params

    def joined(self, later: "Record") -> "Record":
        """This record with a later process's added. One failure fails the case."""
        if self.status != "ok":
            return self
        if later.status != "ok":
            return replace(self, status=later.status, reason=later.reason, values={})
        return replace(
            self,
            values={name: old + later.values.get(name, []) for name, old in self.values.items()},
            gpu_states=self.gpu_states + later.gpu_states,
        )

    def to_json(self) -> str:
        present = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps({"format": FORMAT, **present}, default=vars, separators=(",", ":"))

    @classmethod
    def from_json(cls, line: str) -> "Record":
        """Raises ValueError if the line is damaged or of a newer format."""
        try:
            data = json.loads(line)
            if data["format"] != FORMAT:
                raise ValueError(f"format {data['format']} needs a newer kernelwatch")
            if "launches" in data:
                data["launches"] = [_build(Launch, launch) for launch in data["launches"]]
            if "ranks" in data:
                data["ranks"] = _build(Ranks, data["ranks"])
            data["gpu_states"] = [_build(GpuState, state) for state in data["gpu_states"]]
            data["system"] = _build(System, data["system"])
            record: Record = _build(cls, data)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"not an evidence record ({error!r})") from error
        return record


def _build(kind: type, data: dict[str, Any]) -> Any:
    # Unknown keys are passed over, so a later release can add some within the same format.
    known = {each.name for each in fields(kind)}
    return kind(
        **{k: tuple(v) if isinstance(v, list) else v for k, v in data.items() if k in known}
    )


def evidence_path(result_path: Path) -> Path:
    return result_path.with_suffix(".evidence.jsonl")


def read_evidence(path: Path) -> tuple[list[Record], list[str]]:
    """The records, oldest run first, and a message for each line that was passed over."""
    records, problems = [], []
    for number, line in enumerate(_lines(path), 1):
        try:
            records.append(Record.from_json(line))
        except ValueError as error:
            problems.append(f"{path}, line {number}: {error}")
    return records, problems


def write_run(path: Path, run: str, lines: Iterable[str]) -> None:
    """Replace the lines of one run. All others stay as they are, readable or not."""
    mark = f'"run":{json.dumps(run)}'
    with folder_lock(path.parent):
        kept = [line for line in _lines(path) if mark not in line]
        write_atomically(path, "".join(f"{line}\n" for line in (*kept, *lines)))


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except FileNotFoundError:
        return []
    return [line for line in text.split("\n") if line.strip()]
