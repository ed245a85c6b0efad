"""The evidence behind a result: a JSON Lines file beside it.

A run appends a plain line for each case as it goes, and packs them when it ends.
"""

import contextlib
import json
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path

import msgspec

from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.limits import check_nesting
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import FORMAT as PLAIN
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.store.files import (
    Warn,
    folder_lock,
    lines_of,
    parse_lines,
    parse_object,
    read_if_present,
    write_atomically,
)
from kernelwatch.store.packed_line import FORMAT as PACKED
from kernelwatch.store.packed_line import CaseParts, PackedLine, pack
from kernelwatch.store.plain_line import as_record
from kernelwatch.store.shared_parts import SharedParts, write_parts

SUFFIX = ".evidence.jsonl"

_DECODERS: dict[bytes, msgspec.json.Decoder[Record] | msgspec.json.Decoder[PackedLine]] = {
    b'{"format":%d' % PLAIN: msgspec.json.Decoder(Record),
    b'{"format":%d' % PACKED: msgspec.json.Decoder(PackedLine),
}


def evidence_path(result_path: Path) -> Path:
    return result_path.with_suffix(SUFFIX)


def parse_line(line: bytes) -> Record | PackedLine:
    """Raises ValueError if the line is damaged or of a newer format. Unknown keys are ignored."""
    if decoder := _DECODERS.get(line[: line.find(b",")]):
        check_nesting(line)
        # Five times as quick, but it takes only strict JSON.
        with contextlib.suppress(ValueError, msgspec.DecodeError):
            return decoder.decode(line)
    data = parse_object(line)
    if "format" not in data:
        raise ValueError("not an evidence record")
    if data["format"] == PLAIN:
        return as_record(data)
    if data["format"] != PACKED:
        raise ValueError(f"format {data['format']!r:.20} needs a newer kernelwatch")
    try:
        # As strict JSON again, in which a number that is not finite turns into a null.
        return msgspec.json.decode(msgspec.json.encode(data), type=PackedLine)
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"not an evidence record ({error})") from error


class Line:
    """A line in either format. Raises ValueError if it cannot be read."""

    def __init__(self, text: bytes, parts: SharedParts) -> None:
        self.parsed = parsed = parse_line(text)
        self.resolved: list[CaseParts] = []
        if isinstance(parsed, Record):
            self.run, self.is_complete = parsed.run, True
        else:
            self.resolved = list(parsed.resolved(parts))
            self.run, self.is_complete = parsed.run_id, len(self.resolved) == len(parsed.system)

    @cached_property
    def records(self) -> list[Record]:
        """Leaves out the records whose shared parts are missing."""
        if isinstance(self.parsed, Record):
            return [self.parsed]
        return list(map(self.parsed.record, self.resolved))


class Evidence:
    """One file's records, parsed when they are asked for."""

    def __init__(
        self, content: bytes | None, path: Path, warn: Warn, parts: SharedParts | None = None
    ) -> None:
        self._content, self._path, self._warn = content, path, warn
        self._parts = parts or SharedParts(path.parent, warn)
        self._cases: dict[str, dict[CaseKey, list[Record]]] = {}

    @classmethod
    def beside(cls, result_path: Path, warn: Warn, parts: SharedParts | None = None) -> "Evidence":
        path, content = evidence_path(result_path), None
        try:
            content = read_if_present(path)
        except OSError as error:
            warn(f"{path}: {error.strerror}; passed over")
        return cls(content, path, warn, parts)

    @cached_property
    def records(self) -> list[Record]:
        """The oldest run comes first."""
        return furthest(record for line in self._lines for record in line.records)

    def of(self, case: CaseKey) -> list[Record]:
        if (name := case[0]) not in self._cases:
            records = furthest(r for line in self.lines_of(name) for r in line.records)
            self._cases[name] = grouped(records, lambda record: record.key)
        return self._cases[name].get(case, [])

    def lines_of(self, benchmark: str) -> list[Line]:
        return self._by_benchmark.get(benchmark, [])

    @cached_property
    def _by_benchmark(self) -> dict[str, list[Line]]:
        return grouped(self._lines, lambda line: line.parsed.benchmark)

    @cached_property
    def _lines(self) -> list[Line]:
        return parse_lines(self._path, self._content, partial(Line, parts=self._parts), self._warn)


def furthest(records: Iterable[Record]) -> list[Record]:
    """While a round lasts, the file has two lines for a case. The further advanced one counts."""

    def progress(record: Record) -> tuple[float, bool, int, bool, bool]:
        # A failure ends a case, and a resumed run starts a failed case afresh.
        has_failed, is_signed = record.status != "ok", record.signature is not None
        return record.started_at, has_failed, record.processes, record.is_whole, is_signed

    kept: dict[tuple[str, CaseKey], Record] = {}
    for record in records:
        other = kept.get((record.run, record.key))
        if other is None or progress(record) > progress(other):
            kept[record.run, record.key] = record
    return list(kept.values())


def rewrite_run(path: Path, run: str, records: Iterable[Record], packed: bool = False) -> None:
    """Replaces the lines of one run. All others stay as they are, readable or not."""
    plain_mark, packed_mark = (f'"{key}":{json.dumps(run)}'.encode() for key in ("run", "run_id"))
    parts = SharedParts(path.parent, lambda _: None)

    def is_replaced(text: bytes) -> bool:
        try:
            # A line that lacks a shared part has records which `records` cannot hold.
            return plain_mark in text or (packed_mark in text and Line(text, parts).is_complete)
        except ValueError:
            return False

    with folder_lock(path.parent):
        new = _packed(records, path.parent) if packed else [r.to_json().encode() for r in records]
        kept = [text for text in lines_of(read_if_present(path)) if not is_replaced(text)]
        write_atomically(path, b"".join(text + b"\n" for text in kept + new))


def _packed(records: Iterable[Record], folder: Path) -> list[bytes]:
    """Writes the shared parts, so that no line ever lacks them."""
    lines = []
    parts: dict[str, bytes] = {}
    for group in grouped(records, lambda record: record.benchmark).values():
        line, needed = pack(group)
        lines.append(line)
        parts |= needed
    write_parts(folder, parts)
    return lines


def record_behind(
    series: Series,
    value: float | None,
    version: str | None,
    records: Sequence[Record],
    samples: Sequence[float] | None = None,
) -> Record | None:
    """Returns the record that gave a stored value, among those of its case.

    That is not simply the last: a quick or interrupted run leaves the earlier value in place.
    """
    runs = [(r, process_values(r, series.metric)) for r in records if r.version == version]
    if value is None:
        return _likeliest(r for r, _ in runs if r.status == "failed")
    if math.isnan(value):
        return _likeliest(r for r, values in runs if r.status != "failed" and not values)

    if len(runs) == 1 and gives(runs[0][1], value):
        return runs[0][0]

    def earlier_rounds() -> Iterator[Record]:
        # A kill can leave the result a round behind its evidence.
        for record, values in runs:
            rounds = (n for n in range(1, len(values)) if gives(values[:n], value))
            yield from map(record.after_round, rounds)

    pooled = [r for r, values in runs if values and set(values) <= set(samples)] if samples else []
    if len(pooled) > 1 and sum(each.processes for each in pooled) <= len(samples or ()):
        # `--append-samples` pools several runs.
        return reduce(lambda later, earlier: later.joined(earlier), reversed(pooled))
    exact = _likeliest(r for r, values in runs if gives(values, value))
    return exact or _likeliest(pooled) or _likeliest(earlier_rounds())


def gives(values: Sequence[float], value: float) -> bool:
    return bool(values) and math.isclose(statistics.median(values), value, rel_tol=1e-9)


def _likeliest(records: Iterable[Record]) -> Record | None:
    """Prefers the latest whole one. Without `rounds`, only its processes show a run cut short."""
    return max(
        reversed(list(records)),
        key=lambda r: (r.is_whole, math.inf if r.rounds else r.processes),
        default=None,
    )
