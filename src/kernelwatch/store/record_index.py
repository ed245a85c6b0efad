"""A short cut to the record behind a value, for those who go through every result of a history.

Most cases have one record, which plainly gave the value. `StoredResult.point` decides the others.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelwatch.model.case import Series
from kernelwatch.model.record import CaseKey, Params, Record, System
from kernelwatch.store.evidence import gives
from kernelwatch.store.packed_line import PackedLine, Parts
from kernelwatch.store.stored_result import StoredResult

# A record that may lack what a packed line holds; its own values, signature and system; and
# where the rest is.
Glance = tuple[Record, Sequence[float], str | None, System, tuple[PackedLine, Parts] | None]


class Behind(NamedTuple):
    """The record behind a case's own value."""

    case: CaseKey
    record: Record
    # If not None, the launches lack these times and are one object with those of other commits.
    seconds: Sequence[float | None] | None
    is_only: bool  # whether the case has no other record


def records_behind(stored: StoredResult) -> Iterator[Behind]:
    for name, row in stored.file.rows.items():
        benchmark = Series.of(name, (), stored.benchmarks).benchmark
        if benchmark.derived_from:
            continue
        glances, version = glances_of(stored, name), row.version or benchmark.version
        for params, value in zip(row.cases, row.values, strict=True):
            if not (found := glances.get(params)):
                continue
            if len(found) == 1 and gave(found[0], value, version):
                yield Behind((name, params), *_untimed(found[0]), True)
            elif record := stored.point(Series.of(name, params, stored.benchmarks)).record:
                yield Behind((name, params), record, None, len(found) == 1)


def glances_of(stored: StoredResult, benchmark: str) -> Mapping[Params, Sequence[Glance]]:
    glances = defaultdict(list)
    for name in (*stored.renames.former(benchmark), benchmark):
        for line in stored.evidence.lines_of(name):
            if isinstance(parsed := line.parsed, Record):
                glances[parsed.params].append(glance_at(parsed))
                continue
            values = parsed.values.get("value") or [None] * len(parsed.system)
            for parts in line.resolved:
                at, case, system, _ = parts
                glance = case, values[at] or (), parsed.signature[at], system, (parsed, parts)
                glances[case.params].append(glance)
    return glances


def glance_at(record: Record) -> Glance:
    return record, record.values.get("value", ()), record.signature, record.system, None


def gave(glance: Glance, value: float | None, version: str | None) -> bool:
    record, values = glance[:2]
    if record.version != version or (record.status == "failed") != (value is None):
        return False
    return value is None or (not values if math.isnan(value) else gives(values, value))


def _untimed(glance: Glance) -> tuple[Record, Sequence[float | None] | None]:
    if glance[-1] is None:
        return glance[0], None
    line, parts = glance[-1]
    return line.record(parts, timed=False), line.seconds[parts[0]]
