"""The evidence behind a result: a JSON Lines file beside it, one line per case and run."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from pathlib import Path

import msgspec

from kernelwatch.model.case import Series
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import FORMAT, CaseKey, Record
from kernelwatch.store.files import (
    Warn,
    folder_lock,
    lines_of,
    name_faults,
    parse_object,
    read_if_present,
    write_atomically,
)

SUFFIX = ".evidence.jsonl"
# Searching a long file for a few cases is much quicker than parsing all of it.
_LONG_FILE_LINES, _FEW_CASES = 100, 8


def evidence_path(result_path: Path) -> Path:
    return result_path.with_suffix(SUFFIX)


def parse_record(line: bytes) -> Record:
    """Raises ValueError if the line is damaged or of a newer format. Unknown keys are ignored."""
    data = parse_object(line)
    if "format" not in data:
        raise ValueError("not an evidence record")
    if data["format"] != FORMAT:
        raise ValueError(f"format {data['format']!r:.20} needs a newer kernelwatch")
    if isinstance(data.get("calls"), float):
        # Release 0.1.0 stored whatever a `track_` method gave as its "number".
        data["calls"] = int(data["calls"]) if math.isfinite(data["calls"]) else None
    try:
        record = msgspec.convert(data, Record)
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(f"not an evidence record ({error})") from error
    work = record.bytes_moved or 0, record.flops or 0, record.tokens_per_step or 0
    if not all(
        all(map(math.isfinite, n)) for n in ((record.started_at, *work), *record.values.values())
    ):
        raise ValueError("a number is not finite")
    return record


class Evidence:
    """One file's records, parsed when they are asked for."""

    def __init__(self, content: bytes | None, place: object, warn: Warn) -> None:
        self._lines = list(enumerate((content or b"").split(b"\n"), 1))
        self._place, self._warn = place, warn
        self._searches_left = _FEW_CASES if len(self._lines) > _LONG_FILE_LINES else 0

    @classmethod
    def beside(cls, result_path: Path, warn: Warn) -> "Evidence":
        path, content = evidence_path(result_path), None
        try:
            content = read_if_present(path)
        except OSError as error:
            warn(f"{path}: {error.strerror}; passed over")
        return cls(content, path, warn)

    @cached_property
    def records(self) -> list[Record]:
        """Oldest run first."""
        self._searches_left = 0
        return self._parse(self._lines)

    def of(self, case: CaseKey) -> list[Record]:
        if not self._searches_left:
            return self._by_case.get(case, [])
        self._searches_left -= 1
        name, *params = (
            text.encode() if json.dumps(text) == f'"{text}"' else b""
            for text in (case[0], *case[1])
        )
        likely = [
            (number, line)
            for number, line in self._lines
            if (name in line and all(each in line for each in params))
            or not line.rstrip().endswith(b"}")
        ]
        return [record for record in self._parse(likely) if record.key == case]

    @cached_property
    def _by_case(self) -> dict[CaseKey, list[Record]]:
        by_case = defaultdict(list)
        for record in self.records:
            by_case[record.key].append(record)
        return by_case

    def _parse(self, lines: Iterable[tuple[int, bytes]]) -> list[Record]:
        records, faults = [], []
        for number, line in lines:
            try:
                records += [parse_record(line)] if line.strip() else []
            except ValueError as error:
                faults.append(f", line {number}: {error}")
        name_faults(self._place, faults, self._warn)
        return furthest(records)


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


def rewrite_run(path: Path, run: str, records: Iterable[Record]) -> None:
    """Replaces the lines of one run. All others stay as they are, readable or not."""
    mark = f'"run":{json.dumps(run)}'.encode()
    with folder_lock(path.parent):
        lines = [line for line in lines_of(read_if_present(path)) if mark not in line]
        lines += [record.to_json().encode() for record in records]
        write_atomically(path, b"".join(line + b"\n" for line in lines))


def record_behind(
    series: Series,
    value: float | None,
    version: str | None,
    records: Sequence[Record],
    samples: Sequence[float] | None = None,
) -> Record | None:
    """The record that gave a stored value, among those of its case.

    That is not simply the last: a quick or interrupted run leaves the earlier value in place.
    """
    runs = [(r, process_values(r, series.metric)) for r in records if r.version == version]
    if value is None:
        return _likeliest(r for r, _ in runs if r.status == "failed")
    if math.isnan(value):
        return _likeliest(r for r, values in runs if r.status != "failed" and not values)

    def gives_it(values: Sequence[float]) -> bool:
        return bool(values) and math.isclose(statistics.median(values), value, rel_tol=1e-9)

    def earlier_rounds() -> Iterator[Record]:
        # A kill can leave the result a round behind its evidence.
        for record, values in runs:
            yield from (
                record.after_round(n) for n in range(1, len(values)) if gives_it(values[:n])
            )

    pooled = [r for r, values in runs if values and set(values) <= set(samples)] if samples else []
    if len(pooled) > 1 and sum(each.processes for each in pooled) <= len(samples or ()):
        # `--append-samples` pools several runs.
        return reduce(lambda later, earlier: later.joined(earlier), reversed(pooled))
    exact = _likeliest(r for r, values in runs if gives_it(values))
    return exact or _likeliest(pooled) or _likeliest(earlier_rounds())


def _likeliest(records: Iterable[Record]) -> Record | None:
    """The latest whole one. Without `rounds`, only its processes tell that a run was cut short."""
    return max(
        reversed(list(records)),
        key=lambda r: (r.is_whole, math.inf if r.rounds else r.processes),
        default=None,
    )
