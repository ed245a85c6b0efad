"""Reads a whole asv results folder into series of numbers."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.store.history_files import (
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
class Series:
    """One case at one benchmark version: a value per run, NaN where there is none."""

    benchmark: Benchmark
    params: tuple[str, ...]
    version: str | None
    values: NDArray[np.float64]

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
    series: tuple[Series, ...]

    def reordered(self, ranks: Mapping[str, int]) -> "History":
        """Only the commits in `ranks`, lowest rank first."""
        order = [index for index, run in enumerate(self.runs) if run.commit in ranks]
        order.sort(key=lambda index: ranks[self.runs[index].commit])
        return replace(
            self,
            runs=tuple(self.runs[index] for index in order),
            series=tuple(replace(each, values=each.values[order]) for each in self.series),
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
def read_histories(folder: Path) -> tuple[list[History], list[str]]:
    """The histories in order of commit date, and a message for whatever was passed over."""
    problems: list[str] = []
    collected: defaultdict[tuple[str, str], _Collector] = defaultdict(lambda: _Collector(problems))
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


class _Collector:
    """Gathers the files of one history. Cells are checked a block at a time, for speed."""

    def __init__(self, problems: list[str]) -> None:
        self._problems = problems
        self._runs: dict[str, Run] = {}
        self._blocks: defaultdict[str, list[_Block]] = defaultdict(list)
        self._faults: defaultdict[str, list[str]] = defaultdict(list)
        self._lapses: list[str] = []

    def add(self, run: Run, rows: dict[str, Row]) -> None:
        # Of two copies of a result, the later measurement counts.
        other = self._runs.setdefault(run.commit, run)
        if run.started_at > other.started_at:
            self._runs[run.commit] = run
        for name, (result, params, version, _) in rows.items():
            if result is None:
                continue
            cells = result if isinstance(result, list) else [result]
            block = self._block(name, params, version)
            if block is None or len(cells) != len(block.cases):
                self._faults[name].append(f"{run.path}: {name} does not match its parameters")
            else:
                block.runs.append(run)
                block.cells += cells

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

    def _series(self, benchmark: Benchmark, columns: dict[str, int]) -> list[Series]:
        found: dict[tuple[tuple[str, ...], str | None], NDArray[np.float64]] = {}
        for block in self._blocks.pop(benchmark.name):
            # As in asv, a result without a version fits the current one.
            version = benchmark.version if block.version is None else str(block.version)
            numbers = self._numbers(benchmark.name, block)
            counted = [i for i, run in enumerate(block.runs) if self._runs[run.commit] is run]
            where = [columns[block.runs[index].commit] for index in counted]
            for case, column in zip(block.cases, numbers[counted].T, strict=True):
                if np.isfinite(column).any():
                    values = found.setdefault((case, version), np.full(len(columns), np.nan))
                    values[where] = column
        return [Series(benchmark, *key, values) for key, values in found.items()]

    def _numbers(self, name: str, block: _Block) -> NDArray[np.float64]:
        """A row per run and a column per case."""
        width = len(block.cases)
        numbers = np.array([c if type(c) is float else _number(c) for c in block.cells], float)
        numbers = numbers.reshape(len(block.runs), width)
        ever_measured = np.isfinite(numbers).any(axis=0)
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


def _number(cell: Any) -> float:
    try:
        return float(cell) if isinstance(cell, int) else math.nan
    except OverflowError:
        return math.nan
