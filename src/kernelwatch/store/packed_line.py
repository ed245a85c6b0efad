"""Evidence in format 2: a line holds one benchmark's records of one run, as columns.

What changes from run to run is in the line. The rest is in shared parts, which the line names.
"""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import astuple, fields
from typing import Annotated, Any, TypeVar

import msgspec

from kernelwatch.model.digests import Digest, Sketch
from kernelwatch.model.record import GpuState, Launch, Record, System
from kernelwatch.store.plain_line import as_record
from kernelwatch.store.shared_parts import NAME_PATTERN, SharedParts, name_of

FORMAT = 2

T = TypeVar("T", bound=Hashable)
_Name = Annotated[str, msgspec.Meta(pattern=NAME_PATTERN)]
_Index = Annotated[int, msgspec.Meta(ge=0)]
_DigestRow = tuple[str, list[tuple[str, str, int, tuple[int, ...], float, int]], bool]
_PLAIN_COLUMNS = "started_at", "calls", "rounds", "signature"
_IN_PARTS = "system", "launches", "digest"
_IN_THE_LINE = {"benchmark", "run", "values", "gpu_states", *_IN_PARTS, *_PLAIN_COLUMNS}
_LAUNCH_DEFAULTS = {each.name: each.default for each in fields(Launch)}

# The first is its position.
CaseParts = tuple[int, Record, System, tuple[Launch, ...] | None, Digest | None]


class PackedLine(msgspec.Struct, gc=False):
    run_id: str
    benchmark: str
    cases: _Name
    shared: list[_Name]
    states: list[GpuState]
    # The columns, with a cell for each case. One that is all null is left out.
    started_at: list[float]
    values: dict[str, list[list[float] | None]]
    gpu_states: list[list[_Index]]  # into `states`
    system: list[_Index]  # into `shared`
    launches: list[_Index | None] = []  # into `shared`
    digest: list[_Index | None] = []  # into `shared`
    seconds: list[list[float | None] | None] = []  # of each launch
    calls: list[int | None] = []
    rounds: list[int | None] = []
    signature: list[str | None] = []

    def __post_init__(self) -> None:
        count = len(self.started_at)
        columns: list[list[Any]] = [self.gpu_states, self.system, *self.values.values()]
        optional = self.launches, self.digest, self.seconds, self.calls, self.rounds, self.signature
        for column in optional:
            column.extend([] if column else [None] * count)
            columns.append(column)
        if any(len(column) != count for column in columns):
            raise ValueError("its columns differ in length")
        last_part = max((*self.system, *filter(None, self.launches + self.digest), -1))
        last_state = max(map(max, filter(None, self.gpu_states)), default=-1)
        if last_part >= len(self.shared) or last_state >= len(self.states):
            raise ValueError("an index is out of range")

    @property
    def needs(self) -> list[str]:
        return [self.cases, *self.shared]

    def resolved(self, parts: SharedParts) -> Iterator[CaseParts]:
        """Yields the position and the shared parts of each case that has all of its own.

        Raises ValueError if the line and its parts do not fit together.
        """
        if (cases := parts.get(self.cases, _cases)) is None:
            return
        if len(cases) != len(self.started_at):
            raise ValueError("its columns do not fit its cases")
        systems = {at: parts.get(self.shared[at], _system) for at in set(self.system)}
        for index, case in enumerate(cases):
            system, at = systems[self.system[index]], self.launches[index]
            launches = None if at is None else parts.get(self.shared[at], _launches)
            if system is None or (launches is None and at is not None):
                continue
            digest, at = None, self.digest[index]
            if at is not None and (digest := parts.get(self.shared[at], _digest)) is None:
                continue
            if (seconds := self.seconds[index]) and len(seconds) != len(launches or ()):
                raise ValueError("its times do not fit its launches")
            yield index, case, system, launches, digest

    def record(self, found: CaseParts, timed: bool = True) -> Record:
        index, case, system, launches, digest = found
        if timed and launches and (seconds := self.seconds[index]):
            launches = tuple(map(_timed, launches, seconds))
        values = {k: cell for k, cells in self.values.items() if (cell := cells[index]) is not None}
        own = {
            "benchmark": self.benchmark,
            "run": self.run_id,
            "started_at": self.started_at[index],
            "values": values,
            "calls": self.calls[index],
            "rounds": self.rounds[index],
            "signature": self.signature[index],
            "gpu_states": tuple(map(self.states.__getitem__, self.gpu_states[index])),
            "system": system,
            "launches": launches,
            "digest": digest,
        }
        return _made(Record, case.__dict__ | own)


def pack(records: Sequence[Record]) -> tuple[bytes, dict[str, bytes]]:
    """Returns the line for records of one benchmark and run, and its shared parts by name."""
    parts: dict[str, bytes] = {}
    shared: dict[str, int] = {}
    states: dict[GpuState, int] = {}

    def part(key: str, value: object) -> str:
        content = _encoded({key: value})
        parts[name := name_of(content)] = content
        return name

    def cell(key: str, value: object) -> int | None:
        return None if value is None else _index(shared, part(key, value))

    def seconds(record: Record) -> list[float | None] | None:
        times = [launch.seconds for launch in record.launches or ()]
        return times if times.count(None) < len(times) else None

    metrics = dict.fromkeys(metric for record in records for metric in record.values)
    columns: dict[str, list[Any]] = {
        **{name: [getattr(record, name) for record in records] for name in _PLAIN_COLUMNS},
        "system": [cell("system", record.system) for record in records],
        "launches": [cell("launches", r.launches and _untimed(r.launches)) for r in records],
        "digest": [cell("digest", r.digest and astuple(r.digest)) for r in records],
        "seconds": list(map(seconds, records)),
        "gpu_states": [[_index(states, each) for each in r.gpu_states] for r in records],
    }
    line = {
        "format": FORMAT,
        "run_id": records[0].run,
        "benchmark": records[0].benchmark,
        "cases": part("cases", list(map(_unchanging, records))),
        "shared": list(shared),
        "states": list(states),
        "values": {metric: [record.values.get(metric) for record in records] for metric in metrics},
        **{name: cells for name, cells in columns.items() if cells.count(None) < len(cells)},
    }
    return _encoded(line), parts


def _encoded(data: object) -> bytes:
    return json.dumps(data, default=vars, separators=(",", ":")).encode()


def _index(table: dict[T, int], entry: T) -> int:
    return table.setdefault(entry, len(table))


def _unchanging(record: Record) -> dict[str, Any]:
    return {k: v for k, v in vars(record).items() if v is not None and k not in _IN_THE_LINE}


def _untimed(launches: Sequence[Launch]) -> list[dict[str, Any]]:
    every = (vars(each).items() for each in launches)
    return [{k: v for k, v in own if k != "seconds" and v != _LAUNCH_DEFAULTS[k]} for own in every]


def _timed(launch: Launch, seconds: float | None) -> Launch:
    return _made(Launch, {**launch.__dict__, "seconds": seconds})


def _made(kind: type[T], contents: dict[str, Any]) -> T:
    """A frozen dataclass sets its fields one by one, which would be most of the time of reading."""
    made = object.__new__(kind)
    object.__setattr__(made, "__dict__", contents)
    return made


def _cases(data: dict[str, Any]) -> list[Record]:
    cases = msgspec.convert(data.get("cases"), list[dict[str, Any]])
    return [as_record({**case, "benchmark": ""}) for case in cases]


def _system(data: dict[str, Any]) -> System:
    return msgspec.convert(data.get("system"), System)


def _digest(data: dict[str, Any]) -> Digest:
    inputs, rows, is_checked = msgspec.convert(data.get("digest"), _DigestRow)
    return Digest(inputs, tuple(Sketch(*each) for each in rows), is_checked)


def _launches(data: dict[str, Any]) -> tuple[Launch, ...]:
    return msgspec.convert(data.get("launches"), tuple[Launch, ...])
