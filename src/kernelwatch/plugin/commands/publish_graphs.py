"""The graphs of asv's own pages, kept in arrays. asv's lists take most of a long publish."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from asv.graph import Graph, GraphSet, resample_data
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Level = tuple[int, int, float, float, float]  # from and until a revision; median, least, spread

_DIGITS = 6
# asv's pages square and sum their values.
_LARGEST = 1e100
_LONGEST_FILLED_GAP = 0.1  # of a series' results, as in asv


@dataclass(frozen=True)
class Column:
    """One series through a history."""

    values: Floats
    starts: Set[int]  # the rows at which a new level begins


@dataclass(frozen=True, eq=False)
class Source:
    """One benchmark in one history."""

    columns: Sequence[Column | None]  # one for each listed case
    rows: Sequence[bool]  # whether each result has it
    is_scalar: bool


class ArrayGraphSet(GraphSet):
    def __init__(self) -> None:
        super().__init__()
        self._by_params: dict[Any, _Graph] = {}

    def get_graph(self, benchmark_name: str, params: dict[str, Any]) -> "_Graph":
        if (graph := self._by_params.get(key := (benchmark_name, *params.items()))) is None:
            new = _Graph(benchmark_name, params)
            graph = self._by_params[key] = self._graphs.setdefault(new.path, new)
            if graph is new:
                self._groups.setdefault(benchmark_name, []).append(graph)
        return graph

    def detect_steps(self, pool: Any = None, dots: Any = None) -> None:
        pass

    def get_summary_graphs(self, dots: Any = None) -> Iterator[Any]:
        for name, graphs in self._groups.items():
            summary = Graph(name, {"summary": ""})
            for revision, value in resample_data(_summary([each.table() for each in graphs])):
                summary.add_data_point(revision, value and float(f"{value:.{_DIGITS}g}"))
            yield summary


class _Graph(Graph):
    def __init__(self, benchmark_name: str, params: dict[str, Any]) -> None:
        super().__init__(benchmark_name, params)
        self._revisions: defaultdict[Source, dict[int, int]] = defaultdict(dict)  # of each row

    def add_data_point(self, revision: int, value: Any, weight: Any = None) -> None:
        source, row = value[0] if isinstance(value, list) else value
        self._revisions[source][row] = revision
        self.scalar_series = source.is_scalar

    def table(self) -> tuple[NDArray[np.int64], Floats]:
        """Returns the revisions and a row of values for each, averaged over its results."""
        revisions = np.unique([r for rows in self._revisions.values() for r in rows.values()])
        sums, counts = np.zeros((2, len(revisions), len(next(iter(self._revisions)).columns)))
        for source, rows in self._revisions.items():
            absent = np.full(len(source.rows), np.nan)
            values = np.stack([each.values if each else absent for each in source.columns], 1)
            values, at = values[list(rows)], np.searchsorted(revisions, list(rows.values()))
            is_usable = np.abs(values) < _LARGEST
            sums[at] += np.where(is_usable, values, 0)
            counts[at] += is_usable
        filled = np.flatnonzero(counts.any(axis=1))
        kept = slice(filled[0], filled[-1] + 1) if len(filled) else slice(0)
        return revisions[kept], (sums / np.where(counts, counts, np.nan))[kept]

    def save(self, html_dir: str) -> None:
        revisions, values = self.table()
        rows = _rounded(values[:, 0] if self.scalar_series else values).tolist()
        path = Path(html_dir, f"{self.path}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        # msgspec writes NaN as null.
        path.write_bytes(msgspec.json.encode(list(zip(revisions.tolist(), rows, strict=True))))

    def get_steps(self) -> list[Level] | list[list[Level]]:
        return self._levels[0] if self.scalar_series else self._levels

    @cached_property
    def _levels(self) -> list[list[Level]]:
        revisions, values = self.table()
        return [_levels(revisions, each, self._starts(at)) for at, each in enumerate(values.T)]

    def _starts(self, index: int) -> list[int]:
        return [
            rows[row]
            for source, rows in self._revisions.items()
            if (column := source.columns[index])
            for row in column.starts
            if row in rows
        ]


def _levels(revisions: NDArray[np.int64], values: Floats, starts: list[int]) -> list[Level]:
    is_measured = ~np.isnan(values)
    revisions, values = revisions[is_measured], values[is_measured]
    levels = []
    cuts = sorted({0, *np.searchsorted(revisions, starts).tolist(), len(values)})
    for start, end in itertools.pairwise(cuts):
        median = float(np.median(level := values[start:end]))
        spread = float(np.abs(level - median).mean())
        span = int(revisions[start]), int(revisions[end - 1]) + 1
        levels.append((*span, median, float(level.min()), spread))
    return levels


def _summary(tables: Sequence[tuple[NDArray[np.int64], Floats]]) -> list[tuple[int, float | None]]:
    """Takes the geometric mean of all series at each revision, with their short gaps filled."""
    revisions = np.unique(np.concatenate([own for own, _ in tables]))
    logs, sums, counts, measured = np.zeros((4, len(revisions)))
    for own, values in tables:
        rows = np.searchsorted(revisions, own)
        for column in values.T:
            if len(at := rows[is_measured := ~np.isnan(column)]):
                measured[at] = True
                gaps = np.diff(at) - 1
                is_short = gaps <= math.ceil(_LONGEST_FILLED_GAP * len(at))
                filled = np.union1d(at, at[0] + np.flatnonzero(np.repeat(is_short, gaps + 1)))
                series = np.interp(filled, at, column[is_measured])
                with np.errstate(divide="ignore"):
                    logs[filled] += np.log(np.abs(series))
                sums[filled] += series
                counts[filled] += 1
    means = np.exp(logs / np.maximum(counts, 1)) * np.where(sums >= 0, 1, -1)
    columns = zip(revisions.tolist(), means.tolist(), measured.tolist(), strict=True)
    return [(revision, mean if is_there else None) for revision, mean, is_there in columns]


def _rounded(values: Floats) -> Floats:
    """Keeps a few digits, which halves the files. Digits before the point all stay."""
    magnitude = np.floor(np.log10(np.clip(np.abs(values), 1 / _LARGEST, None)))
    scale = 10.0 ** np.maximum(_DIGITS - 1 - magnitude, 0)
    rounded: Floats = np.round(values * scale) / scale
    return rounded
