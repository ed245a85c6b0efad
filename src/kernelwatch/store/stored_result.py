"""A result file together with its evidence and its unfinished note."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.record import Params, Point
from kernelwatch.model.renames import NO_RENAMES, Renames
from kernelwatch.store.evidence import Evidence, record_behind
from kernelwatch.store.files import Warn, name_faults
from kernelwatch.store.merge_rows import Candidate, merge_rows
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
    rows: dict[str, Row] = {}
    for name, row in sorted(file.rows.items(), key=lambda pair: pair[1].started_at):
        if (earlier := rows.get(current := renames.current(name))) is not None:
            pair = Candidate(earlier, earlier.points), Candidate(row, row.points)
            row = merge_rows(*pair, warn=lambda _: None)
        rows[current] = row
    return replace(file, rows=rows)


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

    def point(self, series: Series) -> Point:
        row = self.file.rows.get(series.benchmark.name)
        if row is None or (bare := row.points.get(series.case.params)) is None:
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

    def row(self, name: str) -> dict[Params, Point]:
        cases = self.file.rows[name].cases
        return {params: self.point(Series.of(name, params, self.benchmarks)) for params in cases}

    def points(self) -> Iterator[tuple[Series, Point]]:
        for name, row in self.file.rows.items():
            for params in row.cases:
                series = Series.of(name, params, self.benchmarks)
                yield series, self.point(series)


def finished_commit(path: Path, warn: Warn = lambda _: None) -> str | None:
    """Returns the result's commit, or None if the result is absent, damaged or unfinished."""
    file = read_result_file(path, warn) if read_unfinished(path) is None else None
    return str(file.header["commit_hash"]) if file else None
