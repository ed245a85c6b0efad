"""The origin of every value of a history, at a fraction of the cost of its records."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from kernelwatch.model.case import Series
from kernelwatch.model.record import CaseKey, Origin, Params, Record, System
from kernelwatch.store.evidence import Line, gives
from kernelwatch.store.stored_result import StoredResult

OriginRow = list[Origin | None]  # of one result
# A record without what a packed line holds, and then its own values, signature and system.
_Glance = tuple[Record, Sequence[float], str | None, System]


class OriginTable:
    """A row for each result and a column for each case. Equal origins are one object."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, OriginRow] = {}
        self._columns: dict[CaseKey, int] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._systems: dict[tuple[Any, ...], System] = {}

    def row(self, result: Hashable, open_it: Callable[[], StoredResult]) -> OriginRow:
        if result not in self._rows:
            found = {
                self._columns.setdefault(case, len(self._columns)): origin
                for case, origin in self._read(open_it())
            }
            self._rows[result] = list(map(found.get, range(len(self._columns))))
        return self._rows[result]

    def column(self, case: CaseKey, rows: Sequence[OriginRow]) -> list[Origin | None]:
        at = self._columns.get(case, len(self._columns))
        return [row[at] if at < len(row) else None for row in rows]

    def _read(self, stored: StoredResult) -> Iterator[tuple[CaseKey, Origin]]:
        latest = shared = System()
        for case, (record, _, signature, system) in _glances_behind(stored):
            if system is not latest:
                latest, shared = system, shared if system == shared else self._shared(system)
            timer = record.method, record.bound, record.timer_revision
            if (origin := self._origins.get(key := (signature, id(shared), timer))) is None:
                origin = self._origins[key] = Origin(signature, shared, *timer)
            yield case, origin

    def _shared(self, system: System) -> System:
        key = system.cpu, system.gpu, system.gpu_uuid, system.driver, *system.libraries.items()
        return self._systems.setdefault(key, system)


def _glances_behind(stored: StoredResult) -> Iterator[tuple[CaseKey, _Glance]]:
    """Most cases have one record, which plainly gave the value. `point` decides the others."""
    for name, row in stored.file.rows.items():
        benchmark = Series.of(name, (), stored.benchmarks).benchmark
        if benchmark.derived_from:
            continue
        glances: defaultdict[Params, list[_Glance]] = defaultdict(list)
        for each in (*stored.renames.former(name), name):
            for line in stored.evidence.lines_of(each):
                for glance in _glances(line):
                    glances[glance[0].params].append(glance)
        version = row.version or benchmark.version
        for params, value in zip(row.cases, row.values, strict=True):
            if not (found := glances.get(params)):
                continue
            if len(found) == 1 and _gave(found[0], value, version):
                yield (name, params), found[0]
            elif record := stored.point(Series.of(name, params, stored.benchmarks)).record:
                yield (name, params), _glance(record)


def _glances(line: Line) -> list[_Glance]:
    if isinstance(parsed := line.parsed, Record):
        return [_glance(parsed)]
    values = parsed.values.get("value") or [None] * len(parsed.system)
    return [
        (case, values[at] or (), parsed.signature[at], system)
        for at, case, system, _ in line.resolved
    ]


def _glance(record: Record) -> _Glance:
    return record, record.values.get("value", ()), record.signature, record.system


def _gave(glance: _Glance, value: float | None, version: str | None) -> bool:
    record, values, _, _ = glance
    if record.version != version or (record.status == "failed") != (value is None):
        return False
    return value is None or (not values if math.isnan(value) else gives(values, value))
