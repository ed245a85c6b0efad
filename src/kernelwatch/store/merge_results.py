"""Joins two copies of one asv result file, case by case."""

import itertools
import math
from typing import Any

Document = dict[str, Any]
Row = dict[str, Any]  # column -> cell
_Case = tuple[str, ...]


def merge_results(old: Document, new: Document, prefer: Document | None) -> Document:
    """Where both have a case, it is `prefer`'s, or else the one that was measured later."""
    columns = list(dict.fromkeys([*new["result_columns"], *old["result_columns"]]))
    rows = _rows(old)
    for name, row in _rows(new).items():
        if name in rows:
            is_later = (row.get("started_at") or 0) >= (rows[name].get("started_at") or 0)
            wins = is_later if prefer is None else prefer is new
            row = _filled(row, rows[name]) if wins else _filled(rows[name], row)
        rows[name] = row
    results = {name: _trimmed([row.get(c) for c in columns]) for name, row in rows.items()}
    return {**(prefer or new), "result_columns": columns, "results": results}


def last_started(document: Document) -> float:
    return max((row.get("started_at") or 0 for row in _rows(document).values()), default=0)


def _rows(document: Document) -> dict[str, Row]:
    columns = document["result_columns"]
    return {
        name: dict(zip(columns, cells, strict=False)) for name, cells in document["results"].items()
    }


def _filled(winner: Row, loser: Row) -> Row:
    """`winner`, plus the cases that it skipped or never had."""
    axes = winner.get("params") or [], loser.get("params") or []
    if winner.get("version") != loser.get("version") or len(axes[0]) != len(axes[1]):
        # A file has room for one version of a benchmark. The evidence keeps the other.
        return winner
    kept, spare = _measured_cases(winner), _measured_cases(loser)
    if spare.keys() <= kept.keys():
        return winner
    params = [list(dict.fromkeys([*one, *other])) for one, other in zip(*axes, strict=True)]
    known = spare | kept
    cases = [known.get(case, {"result": math.nan}) for case in itertools.product(*params)]
    columns = {column for case in cases for column in case}
    return {**winner, "params": params, **{c: [case.get(c) for case in cases] for c in columns}}


def _measured_cases(row: Row) -> dict[_Case, Row]:
    """Those with a number or a failure. NaN is a case that was skipped or not selected."""
    cases: dict[_Case, Row] = {}
    for index, case in enumerate(itertools.product(*row.get("params") or [])):
        cells = {name: cell and cell[index] for name, cell in row.items() if _is_per_case(name)}
        if cells.get("result") is None or not math.isnan(cells["result"]):
            cases[case] = cells
    return cases


def _is_per_case(column: str) -> bool:
    return column in ("result", "samples") or column.startswith("stats_")


def _trimmed(cells: list[Any]) -> list[Any]:
    while cells and cells[-1] is None:
        cells.pop()
    return cells
