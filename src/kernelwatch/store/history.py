"""Reads a whole asv results folder into series of numbers."""

import functools
import gc
import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import CaseKey, Origin, Params, Point
from kernelwatch.model.renames import NO_RENAMES, Renames
from kernelwatch.store.benchmark_list import read_benchmarks
from kernelwatch.store.evidence import Evidence
from kernelwatch.store.files import Warn
from kernelwatch.store.lineage import Lineage
from kernelwatch.store.origins import OriginReader
from kernelwatch.store.result_file import ResultFile, Row
from kernelwatch.store.shared_parts import SharedParts
from kernelwatch.store.stored_result import StoredResult, read_result_file, with_current_names

_NOT_RESULTS = {"machine.json", "benchmarks.json", "asv.conf.json"}
_RESULTS_KEPT_OPEN = 8


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Parsing makes millions of lists and no cycles; searching them takes a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass(frozen=True)
class Result:
    path: Path
    machine: str
    environment: str
    commit: str
    date: float  # the commit's author date, in seconds
    started_at: float = 0.0  # of its first benchmark
    setup: dict[str, Any] = field(default_factory=dict, compare=False)  # as asv noted it
    variables: dict[str, Any] = field(default_factory=dict, compare=False)  # asv's "env_vars"
    notes: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: Path, file: ResultFile) -> "Result":
        header, setup = file.header, dict(file.header["params"])
        return cls(
            path,
            machine=str(setup.pop("machine", None) or path.parent.name),
            environment=str(header.get("env_name") or path.stem.partition("-")[2]),
            commit=header["commit_hash"],
            date=header["date"] / 1000,
            started_at=next((row.started_at for row in file.rows.values()), 0.0),
            setup=setup,
            variables=variables if isinstance(variables := header.get("env_vars"), dict) else {},
            notes=file.notes,
        )


@dataclass(frozen=True, eq=False)
class Track:
    """A series through a history. Each array has one entry per result."""

    series: Series
    values: NDArray[np.float64]  # NaN where there is none
    failed: NDArray[np.bool_]
    versions: NDArray[np.object_]
    quartiles: NDArray[np.float64] | None = None  # two columns, if they were asked for
    others: tuple["Track", ...] = ()  # further versions, at results that have more than one

    @property
    def present(self) -> NDArray[np.bool_]:
        """Marks the results that measured the case, or tried to."""
        return np.isfinite(self.values) | self.failed

    @property
    def measured(self) -> list[int]:
        return list(np.flatnonzero(np.isfinite(self.values)).tolist())

    def at(self, rows: NDArray[np.intp], versions: NDArray[np.object_]) -> "Track":
        """`versions` is its own at these rows, which the tracks of a benchmark may share."""
        quartiles = None if self.quartiles is None else self.quartiles[rows]
        others = tuple(each.at(rows, each.versions[rows]) for each in self.others)
        return Track(self.series, self.values[rows], self.failed[rows], versions, quartiles, others)

    def by_version(self) -> list["Track"]:
        """Numbers of two versions of a benchmark cannot be compared."""
        stored = (each.versions[np.isfinite(each.values)] for each in (self, *self.others))
        return list(map(self.of_version, dict.fromkeys(np.concatenate(list(stored)))))

    def of_version(self, version: str | None) -> "Track":
        return self.along(np.broadcast_to(np.array(version, object), len(self.values)))

    def along(self, versions: NDArray[np.object_]) -> "Track":
        """Takes from each result the version that is given for it."""
        values, failed = np.full(len(versions), np.nan), np.zeros(len(versions), bool)
        for each in reversed((self, *self.others)):
            own = each.present & (each.versions == versions)
            values[own], failed[own] = each.values[own], each.failed[own]
        return Track(self.series, values, failed, versions)


@dataclass(frozen=True)
class History:
    """The results of one machine and environment, oldest commit first."""

    machine: str
    environment: str
    results: tuple[Result, ...]
    tracks: tuple[Track, ...]
    open: Callable[[Result], StoredResult]
    open_evidence: Callable[[Result], StoredResult] | None = None  # quicker, without the values
    # The reordered copies of a history share these, so that each result is read once.
    _reader: OriginReader = field(default_factory=OriginReader, compare=False)
    _origin_rows: dict[Result, list[Origin | None]] = field(default_factory=dict, compare=False)

    @functools.cached_property
    def positions(self) -> dict[Result, int]:
        return {result: index for index, result in enumerate(self.results)}

    @property
    def dates(self) -> dict[str, float]:
        return {result.commit: result.date for result in self.results}

    @property
    def trees(self) -> dict[str, str]:
        return {each.commit: each.notes["tree"] for each in self.results if "tree" in each.notes}

    def point(self, series: Series, result: Result, version: str | None = None) -> Point:
        """Reads the point's evidence, which the tracks do not hold."""
        return self.open(result).point(series, version)

    def origins(
        self, case: CaseKey, versions: NDArray[np.object_] | None = None
    ) -> Sequence[Origin | None]:
        """Returns the origin of the case's own value in each result. The first call reads all."""
        if case not in self._origins:
            return [None] * len(self.results)
        layers = self._origins[case]
        origins = layers[0][1]
        for track, own in reversed(layers) if layers[1:] and versions is not None else ():
            is_wanted = track.present & (track.versions == versions)
            origins = [own[at] if is_wanted[at] else each for at, each in enumerate(origins)]
        return origins

    @functools.cached_property
    @without_cycle_collection()
    def _origins(self) -> dict[CaseKey, list[tuple[Track, list[Origin | None]]]]:
        own = [t for track in self.tracks for t in (track, *track.others)]
        own = [track for track in own if not track.series.benchmark.derived_from]
        for at, result in enumerate(self.results):
            if result not in self._origin_rows:
                cells = (
                    (t.series, None if t.failed[at] else t.values.item(at), t.versions[at])
                    for t in own
                )
                evidence = (self.open_evidence or self.open)(result)
                found = self._reader.read(evidence, cells, functools.partial(self.open, result))
                self._origin_rows[result] = list(found)
        rows = [self._origin_rows[result] for result in self.results]
        columns = ((track, [row[at] for row in rows]) for at, track in enumerate(own))
        return grouped(columns, lambda column: column[0].series.key)

    def reordered(self, positions: Mapping[str, int]) -> "History":
        """Keeps only the commits in `positions`, lowest first."""
        order = [index for index, result in enumerate(self.results) if result.commit in positions]
        order.sort(key=lambda index: positions[self.results[index].commit])
        if order == list(range(len(self.results))):
            return self
        rows = np.array(order, np.intp)
        shared = {id(track.versions): track.versions for track in self.tracks}
        versions = {key: each[rows] for key, each in shared.items()}
        return replace(
            self,
            results=tuple(self.results[index] for index in order),
            tracks=tuple(track.at(rows, versions[id(track.versions)]) for track in self.tracks),
        )


@without_cycle_collection()
def read_histories(
    folder: Path, warn: Warn, renames: Renames = NO_RENAMES, *, quartiles: bool = False
) -> list[History]:
    """Orders the results by commit date. `warn` hears once of each thing that is passed over."""
    warn = functools.cache(warn)
    collected: defaultdict[tuple[str, str], _Collector] = defaultdict(lambda: _Collector(quartiles))
    for path in _result_paths(folder, warn):
        if file := read_result_file(path, warn):
            result = Result.of(path, file)
            versions = with_current_names(file, renames).versions
            collected[result.machine, result.environment].add(result, versions)
    benchmarks = read_benchmarks(folder, warn, renames) if collected else {}
    parts_in = functools.cache(lambda folder: SharedParts(folder, warn))

    @functools.lru_cache(_RESULTS_KEPT_OPEN)
    def open_result(result: Result) -> StoredResult:
        parts = parts_in(result.path.parent)
        stored = StoredResult.read(result.path, benchmarks, warn, renames, parts)
        rank = collected[result.machine, result.environment].rank
        return replace(stored, file=stored.file.preferring(lambda n, row: rank(n, row.version)))

    def open_evidence(result: Result) -> StoredResult:
        evidence = Evidence.beside(result.path, warn, parts_in(result.path.parent))
        return StoredResult(ResultFile({}), evidence, None, benchmarks, renames)

    return [
        History(*key, *collected[key].finish(benchmarks), open_result, open_evidence)
        for key in sorted(collected)
    ]


def _result_paths(folder: Path, warn: Warn) -> Iterator[Path]:
    seen = set()

    def unreadable(error: OSError) -> None:
        warn(f"{error.filename}: {error.strerror}; passed over")

    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        real = Path(root).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name != ".git")
        for name in sorted(names):
            if name.endswith(".json") and name not in _NOT_RESULTS:
                yield Path(root, name)


@dataclass
class _Block:
    """A benchmark's rows in all the files that give it the same cases and version."""

    cases: tuple[Params, ...]
    results: list[Result] = field(default_factory=list)
    # Arrays, since a list of floats takes four times the memory.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    failed: list[int] = field(default_factory=list)  # positions in `values`
    lows: "array[float]" = field(default_factory=lambda: array("d"))
    highs: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, result: Result, row: Row, quartiles: bool) -> None:
        self.results.append(result)
        values: list[Any] = row.values
        if None in values:
            self.failed += [len(self.values) + i for i, cell in enumerate(values) if cell is None]
            values = [math.nan if cell is None else cell for cell in values]
        self.values.fromlist(values)
        if quartiles:
            self.lows.fromlist(row.numbers("stats_q_25"))
            self.highs.fromlist(row.numbers("stats_q_75"))

    def table(self, cells: ArrayLike) -> NDArray[Any]:
        return np.asarray(cells).reshape(len(self.results), len(self.cases))


class _Collector:
    """Gathers the files of one history. NumPy takes their values a block at a time, for speed."""

    def __init__(self, quartiles: bool) -> None:
        self._quartiles = quartiles
        self._results: dict[str, Result] = {}
        self._blocks: defaultdict[str, dict[tuple[Any, ...], _Block]] = defaultdict(dict)
        self._lineage = Lineage()
        self._heirs: dict[str | None, str | None] = {}
        self._uses: Counter[tuple[str, str | None]] = Counter()

    def add(self, result: Result, versions: Mapping[str, Sequence[Row]]) -> None:
        # Of two copies of a result, the later measurement counts.
        if result.started_at > self._results.setdefault(result.commit, result).started_at:
            self._results[result.commit] = result
        for name, rows in versions.items():
            self._lineage.add(rows)
            for place, row in enumerate(rows):
                blocks, key = self._blocks[name], (row.version, place, row.axes, len(row.cases))
                block = blocks.get(key) or blocks.setdefault(key, _Block(row.cases))
                block.add(result, row, self._quartiles)

    def rank(self, name: str, version: str | None) -> int:
        """Of several versions in one result, a track shows the one that most results have."""
        return -self._uses[name, self._heirs.get(version, version)]

    def finish(
        self, benchmarks: Mapping[str, Benchmark]
    ) -> tuple[tuple[Result, ...], tuple[Track, ...]]:
        results = sorted(self._results.values(), key=lambda r: (r.date, r.started_at, r.commit))
        positions = {id(result): index for index, result in enumerate(results)}
        self._heirs = self._lineage.heirs()
        tracks = [
            t for name in sorted(self._blocks) for t in self._tracks(name, benchmarks, positions)
        ]
        return tuple(results), tuple(tracks)

    def _tracks(
        self, name: str, benchmarks: Mapping[str, Benchmark], positions: Mapping[int, int]
    ) -> list[Track]:
        length, listed, blocks = len(positions), benchmarks.get(name), self._blocks.pop(name)
        for (version, *_), block in blocks.items():
            self._uses[name, self._heirs.get(version, version)] += len(block.results)
        # Unless a result has several versions, all cases share this array.
        versions, layer_count = np.full(length, None, object), 1 + max(key[1] for key in blocks)
        keys = list(blocks)
        if layer_count > 1:
            keys.sort(key=lambda key: (self.rank(name, key[0]), key[1]))
        layers: defaultdict[Params, list[Track]] = defaultdict(list)

        def layer(case: Params, depth: int) -> Track:
            if depth == len(layers[case]):
                track = Track(
                    Series.of(name, case, benchmarks),
                    np.full(length, np.nan),
                    np.zeros(length, bool),
                    versions if layer_count == 1 else np.full(length, None, object),
                    np.full((length, 2), np.nan) if self._quartiles else None,
                )
                layers[case].append(track)
            return layers[case][depth]

        for key in keys:
            block = blocks[key]
            counted = [i for i, result in enumerate(block.results) if id(result) in positions]
            where = np.array([positions[id(block.results[index])] for index in counted], int)
            # As in asv, a result without a version fits the current one.
            version = self._heirs.get(key[0], key[0]) or (listed.version if listed else None)
            versions[where] = version
            values = block.table(block.values)[counted]
            is_failed = np.zeros(len(block.values), bool)
            is_failed[block.failed] = True
            failed = block.table(is_failed)[counted]
            if self._quartiles:
                spread = np.stack([block.table(block.lows), block.table(block.highs)], -1)[counted]
                spread[~np.isfinite(spread).all(axis=-1)] = np.nan
            for column in np.flatnonzero((np.isfinite(values) | failed).any(axis=0)).tolist():
                left, depth = np.arange(len(where)), 0
                while len(left):
                    track = layer(block.cases[column], depth)
                    is_taken = track.present[where[left]]
                    free, left, depth = left[~is_taken], left[is_taken], depth + 1
                    at = where[free]
                    track.values[at], track.failed[at] = values[free, column], failed[free, column]
                    track.versions[at] = version
                    if track.quartiles is not None:
                        track.quartiles[at] = spread[free, column]
        return [replace(first, others=tuple(others)) for first, *others in layers.values()]
