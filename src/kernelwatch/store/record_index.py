"""A short cut to the record behind a value, for those who go through every result of a history.

Most cases have one record, which plainly gave the value. `StoredResult.point` decides the others.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from kernelwatch.model.case import Series
from kernelwatch.model.digests import Digest
from kernelwatch.model.record import CaseKey, Params, Record, System
from kernelwatch.model.versions import without_constants
from kernelwatch.store.evidence import gives
from kernelwatch.store.packed_line import CaseParts, PackedLine
from kernelwatch.store.stored_result import StoredResult


class IndexEntry(msgspec.Struct, gc=False):
    """What can be read of a record without unpacking it."""

    record: Record  # if it is packed, it lacks the line's columns
    values: Sequence[float]
    signature: str | None
    system: System
    digest: Digest | None
    packed: tuple[PackedLine, CaseParts] | None = None

    @classmethod
    def of(cls, record: Record) -> "IndexEntry":
        values = record.values.get("value", ())
        return cls(record, values, record.signature, record.system, record.digest)

    def is_of(self, version: str | None) -> bool:
        return self.record.version == version or self.record.version == without_constants(version)

    def matches(self, value: float | None, version: str | None) -> bool:
        if not self.is_of(version) or (self.record.status == "failed") != (value is None):
            return False
        if value is None:
            return True
        return not self.values if math.isnan(value) else gives(self.values, value)


class CaseRecord(NamedTuple):
    """The record behind a case's own value."""

    record: Record
    # If not None, the launches lack these times and are one object with those of other commits.
    seconds: Sequence[float | None] | None
    is_only: bool  # whether the case has no other record


def case_records(stored: StoredResult) -> Iterator[tuple[CaseKey, CaseRecord]]:
    for name, row in stored.file.rows.items():
        benchmark = Series.of(name, (), stored.benchmarks).benchmark
        if benchmark.derived_from:
            continue
        index, version = index_of(stored, name), row.version or benchmark.version
        for params, value in zip(row.cases, row.values, strict=True):
            if not (entries := index.get(params)):
                continue
            if len(entries) == 1 and entries[0].matches(value, version):
                yield (name, params), _unpacked(entries[0])
            elif record := stored.point(Series.of(name, params, stored.benchmarks)).record:
                yield (name, params), CaseRecord(record, None, len(entries) == 1)


def index_of(stored: StoredResult, benchmark: str) -> Mapping[Params, Sequence[IndexEntry]]:
    index = defaultdict(list)
    for name in (*stored.renames.former(benchmark), benchmark):
        for line in stored.evidence.lines_of(name):
            if isinstance(parsed := line.parsed, Record):
                index[parsed.params].append(IndexEntry.of(parsed))
                continue
            values = parsed.values.get("value") or [None] * len(parsed.system)
            for parts in line.resolved:
                at, case, system, _, digest = parts
                own = values[at] or (), parsed.signature[at], system, digest
                index[case.params].append(IndexEntry(case, *own, (parsed, parts)))
    return index


def _unpacked(entry: IndexEntry) -> CaseRecord:
    if entry.packed is None:
        return CaseRecord(entry.record, None, True)
    line, parts = entry.packed
    return CaseRecord(line.record(parts, timed=False), line.seconds[parts[0]], True)
