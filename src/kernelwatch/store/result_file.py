"""Reads and writes asv's result files, whoever wrote them."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelwatch.model.case import case_name
from kernelwatch.model.limits import MOST_CASES
from kernelwatch.model.record import Params, Point
from kernelwatch.store.files import parse_object

FORMAT = 2
# asv passes over this key. It holds what asv's own keys have no room for.
NOTES, _NOTES_FORMAT = "kernelwatch", 1

_STATS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
_COLUMNS = (
    *("result", "params", "version", "started_at", "duration"),
    *(f"stats_{name}" for name in _STATS),
    *("samples", "profile"),
)
_PLAIN_CELLS = {float, type(None)}


class OtherFormat(ValueError):
    """The file is whole, but not in a format that this release handles."""


@dataclass(frozen=True)
class Row:
    """One benchmark's results. A row that is damaged has no cases, but keeps its columns."""

    columns: Mapping[str, Any]  # as they are stored
    axes: tuple[Params, ...] = ()
    cases: tuple[Params, ...] = ()
    values: list[float | None] = field(default_factory=list)

    @classmethod
    def of(
        cls, axes: tuple[Params, ...], points: Mapping[Params, Point], facts: Mapping[str, Any]
    ) -> "Row":
        """`facts` gives the columns that belong to the whole row, such as its version."""
        cases, absent = _cases(axes), Point()
        cells = [points.get(case, absent) for case in cases]
        values = [cell.value for cell in cells]
        per_case: dict[str, list[Any]] = {
            "result": values,
            "samples": [cell.samples for cell in cells],
        }
        per_case |= {f"stats_{name}": [cell.stats.get(name) for cell in cells] for name in _STATS}
        columns = {
            name: column if column.count(None) < len(column) else None
            for name, column in per_case.items()
        }
        return cls({**facts, "params": list(map(list, axes)), **columns}, axes, cases, values)

    @property
    def version(self) -> str | None:
        return None if (version := self.columns.get("version")) is None else str(version)

    @property
    def started_at(self) -> float:
        """Returns when its latest case started, in seconds."""
        stamp = _number(self.columns.get("started_at"))
        return stamp / 1000 if math.isfinite(stamp) else 0.0

    def column(self, name: str) -> list[Any]:
        cells = self.columns.get(name)
        fits = isinstance(cells, list) and len(cells) == len(self.cases)
        return cells if fits else [None] * len(self.cases)  # type: ignore[return-value]

    def numbers(self, name: str) -> list[float]:
        cells = self.column(name)
        return [c if type(c) is float else math.nan if c is None else _number(c) for c in cells]

    @functools.cached_property
    def points(self) -> dict[Params, Point]:
        """These points lack their evidence."""
        stats: list[dict[str, float]] = [{} for _ in self.cases]
        for name in _STATS:
            cells, numbers = self.column(f"stats_{name}"), self.numbers(f"stats_{name}")
            for own, cell, number in zip(stats, cells, numbers, strict=True):
                if not math.isnan(number):
                    own[name] = cell
        samples = [
            cell if isinstance(cell, list) and set(map(type, cell)) <= {float, int} else None
            for cell in self.column("samples")
        ]
        points = map(Point, self.values, stats, samples, itertools.repeat(self.version))
        return dict(zip(self.cases, points, strict=True))


@dataclass(frozen=True)
class ResultFile:
    """One commit on one machine, in one environment."""

    header: Mapping[str, Any]  # every key but the results
    # A row for each version of a benchmark. The first is the one that asv sees.
    versions: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)  # such as "tree"
    faults: tuple[str, ...] = ()  # of single rows or values, which count as not measured

    @functools.cached_property
    def rows(self) -> dict[str, Row]:
        return {name: rows[0] for name, rows in self.versions.items()}

    def preferring(self, rank: Callable[[str, Row], Any]) -> "ResultFile":
        """Puts each benchmark's row of the lowest rank first."""
        versions = {
            name: sorted(rows, key=functools.partial(rank, name)) if rows[1:] else rows
            for name, rows in self.versions.items()
        }
        return ResultFile(self.header, versions, self.notes)

    @classmethod
    def parse(cls, content: bytes) -> "ResultFile":
        """Raises ValueError if the file is damaged or is no asv result."""
        data = parse_object(content)
        if data.setdefault("version", FORMAT) not in (1, FORMAT):
            raise OtherFormat(f"has the unknown format {data['version']!r:.20}")
        commit, results = data.get("commit_hash"), data.pop("results", None)
        if not (commit and isinstance(commit, str) and isinstance(results, dict)):
            raise ValueError("not an asv result")
        if not math.isfinite(_number(data.get("date"))):
            raise ValueError("has no valid date")
        faults: list[str] = []
        try:
            data["params"] = dict(data.get("params") or {})
            rows = {name: [_row(name, cells, faults)] for name, cells in _columns(data, results)}
            notes = {**data.pop(NOTES, {})}
            if (stated := notes.pop("format", _NOTES_FORMAT)) != _NOTES_FORMAT:
                raise OtherFormat(f"has notes in the unknown format {stated!r:.20}")
            for name, others in notes.pop("other_versions", {}).items():
                # `asv rm` takes all versions of a benchmark.
                rows.get(name, []).extend(_row(name, cells, faults) for cells in others)
        except (TypeError, KeyError, AttributeError) as error:
            raise ValueError("its results are malformed") from error
        return cls(data, rows, notes, tuple(faults))

    def encoded(self) -> bytes:
        stored = (row.columns for row in self.rows.values())
        names = list(dict.fromkeys(itertools.chain(_COLUMNS, *stored)))
        results = {}
        for benchmark, row in self.rows.items():
            results[benchmark] = cells = [row.columns.get(name) for name in names]
            while cells and cells[-1] is None:
                cells.pop()
        document = {**self.header, "result_columns": names, "results": results}
        return json.dumps(document | self.stored_notes(), separators=(",", ":")).encode()

    def stored_notes(self) -> dict[str, Any]:
        others = {
            name: [{k: v for k, v in row.columns.items() if v is not None} for row in rows[1:]]
            for name, rows in self.versions.items()
            if rows[1:]
        }
        notes = {**self.notes, "other_versions": others} if others else self.notes
        return {NOTES: {"format": _NOTES_FORMAT, **notes}} if notes else {}


def _columns(data: dict[str, Any], results: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if "result_columns" in data:
        for name, cells in results.items():
            # asv trims the empty cells at a row's end.
            yield name, dict(zip(data["result_columns"], cells or (), strict=False))
        return
    # asv's format 1.
    versions, starts = data.get("benchmark_version", {}), data.get("started_at", {})
    for name, entry in results.items():
        facts = {"version": versions.get(name), "started_at": starts.get(name)}
        yield name, {**(entry if isinstance(entry, dict) else {"result": entry}), **facts}


def _row(name: str, columns: dict[str, Any], faults: list[str]) -> Row:
    params, result = columns.get("params") or [], columns.get("result")
    is_table = isinstance(params, list) and set(map(type, params)) <= {list}
    count = math.prod(map(len, params)) if is_table else -1
    # asv stores one null where all cases failed.
    copies = min(count, MOST_CASES) if result is None else 1
    values = result if isinstance(result, list) else [result] * copies
    if len(values) != count:
        faults.append(f": {name} does not match its parameters")
        return Row(columns)
    axes = tuple(tuple(map(str, axis)) for axis in params)
    cases = _cases(axes)
    if not set(map(type, values)) <= _PLAIN_CELLS or math.inf in values or -math.inf in values:
        values = list(values)
        for index, cell in enumerate(values):
            if cell is not None and not math.isfinite(number := _number(cell)):
                values[index] = math.nan
                if not (type(cell) is float and math.isnan(cell)):
                    where = case_name(name, cases[index])
                    faults.append(f": {where} is {cell!r:.40}, not a finite number")
            elif cell is not None:
                values[index] = number
    return Row(columns, axes, cases, values)


@functools.lru_cache(maxsize=4096)
def _cases(axes: tuple[Params, ...]) -> tuple[Params, ...]:
    return tuple(itertools.product(*axes))


def _number(cell: Any) -> float:
    try:
        return float(cell) if isinstance(cell, (int, float)) else math.nan
    except OverflowError:
        return math.nan
