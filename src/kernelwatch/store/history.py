"""Reads a whole asv results folder into series of numbers."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.store.result_file import (
    Benchmark,
    Row,
    Run,
    read_benchmarks,
    read_result,
    result_paths,
    unlisted_benchmark,
)

_NAMED_PER_BENCHMARK = 3


@dataclass(frozen=True, eq=False)
class Details:
    """Per run: the quartiles of the samples behind a value, and whether the case failed."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    failed: NDArray[np.bool_]

    @classmethod
    def blank(cls, length: int) -> "Details":
        return cls(np.full(length, np.nan), np.full(length, np.nan), np.zeros(length, bool))


@dataclass(frozen=True, eq=False)
class CaseHistory:
    """One case at one benchmark version: a value per run, NaN where there is none."""

    benchmark: Benchmark
    params: tuple[str, ...]
    version: str | None
    values: NDArray[np.float64]
    details: Details | None = None

    def at(self, order: list[int]) -> "CaseHistory":
        details = self.details and Details(*(each[order] for each in vars(self.details).values()))
        return replace(self, values=self.values[order], details=details)

    @property
    def provider(self) -> str | None:
        return dict(zip(self.benchmark.param_names, self.params, strict=False)).get("provider")

    @property
    def is_peer(self) -> bool:
        return self.provider in self.benchmark.peers


@dataclass(frozen=True)
class History:
    """The results of one machine and environment, oldest commit first."""

    machine: str
    environment: str
    runs: tuple[Run, ...]
    series: tuple[CaseHistory, ...]

    @cached_property
    def positions(self) -> dict[Run, int]:
        return {run: index for index, run in enumerate(self.runs)}

    def reordered(self, ranks: Mapping[str, int]) -> "History":
        """Only the commits in `ranks`, lowest rank first."""
        order = [index for index, run in enumerate(self.runs) if run.commit in ranks]
        order.sort(key=lambda index: ranks[self.runs[index].commit])
        return replace(
            self,
            runs=tuple(self.runs[index] for index in order),
            series=tuple(each.at(order) for each in self.series),
        )


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Parsing makes millions of lists and no cycles; searching them takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def read_histories(folder: Path, *, details: bool = False) -> tuple[list[History], list[str]]:
    """The histories in order of commit date, and a message for whatever was passed over.

    With `details`, each series has them, and a case that never did anything but fail is one too.
    """
    problems: list[str] = []
    collected: defaultdict[tuple[str, str], _Collector] = defaultdict(
        lambda: _Collector(problems, details)
    )
    for path in result_paths(folder, problems):
        try:
            run, rows = read_result(path)
        except ValueError as error:
            problems.append(f"{path}: {error}; passed over")
        else:
            collected[run.machine, run.environment].add(run, rows)
    benchmarks = _benchmarks(folder, problems) if collected else {}
    return [collected[key].history(benchmarks) for key in sorted(collected)], problems


def _benchmarks(folder: Path, problems: list[str]) -> dict[str, Benchmark]:
    path = folder / "benchmarks.json"
    if not path.exists() and (folder / "machine.json").exists():
        path = folder.resolve().parent / path.name
    try:
        return read_benchmarks(path)
    except ValueError as error:
        problems.append(f"{path}: {error}; taking lower as better for every benchmark")
        return {}


@dataclass
class _Block:
    """A benchmark's results in all the files that give it the same parameters and version."""

    params: Any
    version: Any
    cases: list[tuple[str, ...]]
    runs: list[Run] = field(default_factory=list)
    cells: list[Any] = field(default_factory=list)
    lows: list[Any] = field(default_factory=list)
    highs: list[Any] = field(default_factory=list)

    def table(self, cells: list[Any]) -> NDArray[np.float64]:
        """A row per run and a column per case."""
        numbers = np.array([c if type(c) is float else _number(c) for c in cells], float)
        return numbers.reshape(len(self.runs), len(self.cases))

    def details(self) -> Details:
        low, high = self.table(self.lows), self.table(self.highs)
        unusable = ~(np.isfinite(low) & np.isfinite(high))
        low[unusable] = high[unusable] = np.nan
        failed = np.array([cell is None for cell in self.cells], bool)
        return Details(low, high, failed.reshape(low.shape))


class _Collector:
    """Gathers the files of one history. Cells are checked a block at a time, for speed."""

    def __init__(self, problems: list[str], details: bool) -> None:
        self._problems = problems
        self._details = details
        self._runs: dict[str, Run] = {}
        self._blocks: defaultdict[str, list[_Block]] = defaultdict(list)
        self._faults: defaultdict[str, list[str]] = defaultdict(list)
        self._lapses: list[str] = []

    def add(self, run: Run, rows: dict[str, Row]) -> None:
        # Of two copies of a result, the later measurement counts.
        other = self._runs.setdefault(run.commit, run)
        if run.started_at > other.started_at:
            self._runs[run.commit] = run
        for name, (result, params, version, _, low, high) in rows.items():
            if result is None and not self._details:
                continue
            block = self._block(name, params, version)
            # asv stores one null where all cases failed.
            copies = len(block.cases) if block and result is None else 1
            cells = result if isinstance(result, list) else [result] * copies
            if block is None or len(cells) != len(block.cases):
                self._faults[name].append(f"{run.path}: {name} does not match its parameters")
            else:
                block.runs.append(run)
                block.cells += cells
                if self._details:
                    block.lows += _as_long_as(cells, low)
                    block.highs += _as_long_as(cells, high)

    def history(self, benchmarks: dict[str, Benchmark]) -> History:
        runs = sorted(self._runs.values(), key=lambda run: (run.date, run.started_at, run.commit))
        columns = {run.commit: index for index, run in enumerate(runs)}
        series = [
            each
            for name in sorted(self._blocks)
            for each in self._series(benchmarks.get(name) or unlisted_benchmark(name), columns)
        ]
        self._report_faults()
        return History(runs[0].machine, runs[0].environment, tuple(runs), tuple(series))

    def _block(self, name: str, params: Any, version: Any) -> _Block | None:
        for block in self._blocks[name]:
            if block.version == version and block.params == params:
                return block
        axes = params or []
        if not (isinstance(axes, list) and all(isinstance(axis, list) for axis in axes)):
            return None
        cases = list(itertools.product(*(map(str, axis) for axis in axes)))
        self._blocks[name].append(_Block(params, version, cases))
        return self._blocks[name][-1]

    def _series(self, benchmark: Benchmark, columns: dict[str, int]) -> list[CaseHistory]:
        found: dict[tuple[tuple[str, ...], str | None], CaseHistory] = {}
        for block in self._blocks.pop(benchmark.name):
            # As in asv, a result without a version fits the current one.
            version = benchmark.version if block.version is None else str(block.version)
            numbers = self._numbers(benchmark.name, block)
            counted = [i for i, run in enumerate(block.runs) if self._runs[run.commit] is run]
            where = [columns[block.runs[index].commit] for index in counted]
            details = block.details() if self._details else None
            for column, case in enumerate(block.cases):
                values = numbers[counted, column]
                ever_failed = details and details.failed[counted, column].any()
                if not (np.isfinite(values).any() or ever_failed):
                    continue
                if (case, version) not in found:
                    blanks = np.full(len(columns), np.nan), details and Details.blank(len(columns))
                    found[case, version] = CaseHistory(benchmark, case, version, *blanks)
                series = found[case, version]
                series.values[where] = values
                for name, table in vars(details).items() if details else ():
                    getattr(series.details, name)[where] = table[counted, column]
        return list(found.values())

    def _numbers(self, name: str, block: _Block) -> NDArray[np.float64]:
        """The block's values, with each fault noted and made NaN."""
        width, numbers = len(block.cases), block.table(block.cells)
        ever_measured = np.isfinite(numbers).sum(axis=0) > 0
        for row, column in np.argwhere(~np.isfinite(numbers)).tolist():
            cell, case = block.cells[row * width + column], block.cases[column]
            is_nan = isinstance(cell, float) and math.isnan(cell)
            if cell is None or (is_nan and not ever_measured[column]):
                continue
            where = f"{block.runs[row].path}: {name}" + (f"({', '.join(case)})" if case else "")
            if is_nan:
                self._lapses.append(where)
            else:
                self._faults[name].append(f"{where} is {cell!r:.40}, not a finite number")
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _report_faults(self) -> None:
        for name, faults in self._faults.items():
            self._problems += [f"{fault}; passed over" for fault in faults[:_NAMED_PER_BENCHMARK]]
            if (more := len(faults) - _NAMED_PER_BENCHMARK) > 0:
                self._problems.append(f"{name}: {more} more such values passed over")
        # NaN is how asv stores a skipped case, so all of them share one line.
        if self._lapses:
            others = f", as are {len(self._lapses) - 1} more" if len(self._lapses) > 1 else ""
            self._problems.append(f"{self._lapses[0]} is NaN (skipped){others}; passed over")


def _as_long_as(cells: list[Any], column: Any) -> list[Any]:
    fits = isinstance(column, list) and len(column) == len(cells)
    return column if fits else [math.nan] * len(cells)


def _number(cell: Any) -> float:
    try:
        return float(cell) if isinstance(cell, int) else math.nan
    except OverflowError:
        return math.nan
