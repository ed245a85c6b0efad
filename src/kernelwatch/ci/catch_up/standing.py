"""What the results folder says about one commit."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.model.case import Case, Series
from kernelwatch.model.record import Record
from kernelwatch.store.stored_result import StoredResult, read_result_file
from kernelwatch.store.unfinished import read_unfinished


@dataclass(frozen=True)
class Standing:
    measured: int  # cases of the project's own code that have a number
    failures: dict[Case, str]
    skipped: list[Record]


def measured_commit(path: Path) -> str | None:
    """None if the result is absent, damaged or unfinished."""
    file = read_result_file(path, warn=lambda _: None) if read_unfinished(path) is None else None
    return str(file.header["commit_hash"]) if file else None


def read_standing(path: Path, cases: Sequence[Case]) -> Standing:
    stored = StoredResult.read(path, {}, warn=lambda _: None)
    points = {case: stored.point(Series(case, case.benchmark)) for case in cases}
    latest = {record.key: record for record in stored.evidence.records}
    return Standing(
        measured=sum(point.status == "ok" and not case.is_peer for case, point in points.items()),
        failures={
            case: (point.record and point.record.reason) or "the commit does not build"
            for case, point in points.items()
            if point.status == "failed"
        },
        skipped=[record for record in latest.values() if record.status == "skipped"],
    )
