"""What the results folder says about one commit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.judge.pair import Series
from kernelwatch.store.evidence import CaseKey, Record, evidence_path, read_evidence
from kernelwatch.store.result_file import read_result
from kernelwatch.store.unfinished import read_unfinished


@dataclass(frozen=True)
class Standing:
    measured: int = 0  # cases of the project's own code that have a number
    failures: dict[CaseKey, str] = field(default_factory=dict)
    skipped: list[Record] = field(default_factory=list)


def measured_commit(path: Path) -> str | None:
    """None if the result is absent, damaged or unfinished."""
    try:
        return read_result(path)[0].commit if read_unfinished(path) is None else None
    except ValueError:
        return None


def read_standing(path: Path, suite: Sequence[Series]) -> Standing:
    try:
        rows = read_result(path)[1]
    except ValueError:
        return Standing()
    cells = {
        (name, params): row.result and row.result[index]
        for name, row in rows.items()
        for index, params in enumerate(itertools.product(*row.params or []))
    }
    latest = {record.key: record for record in read_evidence(evidence_path(path))[0]}
    measured, failures = 0, {}
    for series in (each for each in suite if each.metric == "value"):
        cell = cells.get(series.case, math.nan)
        if cell is None:
            record = latest.get(series.case)
            failures[series.case] = (record and record.reason) or "the commit does not build"
        else:
            measured += not (series.is_peer or math.isnan(cell))
    return Standing(measured, failures, [r for r in latest.values() if r.status == "skipped"])
