"""A result file together with its evidence and its unfinished note."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.record import Point
from kernelwatch.model.renames import NO_RENAMES, Renames
from kernelwatch.model.versions import without_constants
from kernelwatch.store.evidence import Evidence, record_behind
from kernelwatch.store.files import Warn, name_faults
from kernelwatch.store.merge_rows import Candidate, merge_versions
from kernelwatch.store.result_file import ResultFile, Row
from kernelwatch.store.shared_parts import SharedParts
from kernelwatch.store.unfinished import Unfinished, read_unfinished


def read_result_file(path: Path, warn: Warn) -> ResultFile | None:
    try:
        file = ResultFile.parse(path.read_bytes())
    except (OSError, ValueError) as error:
        warn(f"{path}: {getattr(error, 'strerror', error)}; passed over")
        return None
    name_faults(path, file.faults, warn)
    return file


def with_current_names(file: ResultFile, renames: Renames) -> ResultFile:
    """Renames the rows for reading. The stored file keeps the names that it was measured under."""
    if not renames:
        return file
    versions: dict[str, Sequence[Row]] = {}
    for name, rows in sorted(file.versions.items(), key=lambda pair: pair[1][0].started_at):
        if earlier := versions.get(current := renames.current(name)):
            old, new = ([Candidate(row, row.points) for row in each] for each in (earlier, rows))
            rows = merge_versions(old, new, warn=lambda _: None)
        versions[current] = rows
    return replace(file, versions=versions)


@dataclass(frozen=True)
class StoredResult:
    file: ResultFile
    evidence: Evidence
    note: Unfinished | None
    benchmarks: Mapping[str, Benchmark]
    renames: Renames = NO_RENAMES

    @classmethod
    def read(
        cls,
        path: Path,
        benchmarks: Mapping[str, Benchmark],
        warn: Warn,
        renames: Renames = NO_RENAMES,
        parts: SharedParts | None = None,
    ) -> "StoredResult":
        """It has no points if the file is damaged."""
        file = with_current_names(read_result_file(path, warn) or ResultFile({}), renames)
        evidence = Evidence.beside(path, warn, parts)
        return cls(file, evidence, read_unfinished(path), benchmarks, renames)

    def point(self, series: Series, version: str | None = None) -> Point:
        """Gives the point of that version of the benchmark, if the result has it."""
        rows = self.file.versions.get(series.benchmark.name, ())
        wanted = (version, without_constants(version)) if version and rows[1:] else ()
        found = (self._point(series, row) for v in wanted for row in rows if row.version == v)
        tried = next((each for each in found if each.record or each.status != "skipped"), None)
        return tried or (self._point(series, rows[0]) if rows else Point())

    def _point(self, series: Series, row: Row) -> Point:
        if (bare := row.points.get(series.case.params)) is None:
            return Point()
        # As in asv, a result without a version fits the current one.
        version = bare.version or series.benchmark.version
        name, params = series.case.key
        names = [*reversed(self.renames.former(name)), name]
        records = [record for each in names for record in self.evidence.of((each, params))]
        record = record_behind(series, bare.value, version, records, bare.samples)
        is_whole = record is None or record.is_whole
        if self.note is not None and (record is None or record.rounds is None):
            is_whole &= record is not None and record.run != self.note.run
        return Point(bare.value, bare.stats, bare.samples, version, record, is_whole)

    def candidates(self, name: str) -> list[Candidate]:
        series = functools.partial(Series.of, name, benchmarks=self.benchmarks)
        return [
            Candidate(row, {case: self._point(series(case), row) for case in row.cases})
            for row in self.file.versions.get(name, ())
        ]

    def series(self) -> Iterator[Series]:
        for name, rows in self.file.versions.items():
            for params in dict.fromkeys(case for row in rows for case in row.cases):
                yield Series.of(name, params, self.benchmarks)

    def points(self) -> Iterator[tuple[Series, Point]]:
        return ((each, self.point(each)) for each in self.series())


def finished_commit(path: Path, warn: Warn = lambda _: None) -> str | None:
    """Returns the result's commit, or None if the result is absent, damaged or unfinished."""
    file = read_result_file(path, warn) if read_unfinished(path) is None else None
    return str(file.header["commit_hash"]) if file else None
