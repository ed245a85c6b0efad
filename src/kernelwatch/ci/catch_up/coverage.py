"""What the results folder says about one commit."""

from collections.abc import Sequence
from pathlib import Path

from kernelwatch.model.case import Case, Series
from kernelwatch.store.stored_result import StoredResult, read_result_file
from kernelwatch.store.unfinished import read_unfinished


def measured_commit(path: Path) -> str | None:
    """Returns None if the result is absent, damaged or unfinished."""
    file = read_result_file(path, warn=lambda _: None) if read_unfinished(path) is None else None
    return str(file.header["commit_hash"]) if file else None


def has_own_numbers(path: Path, cases: Sequence[Case]) -> bool:
    stored = StoredResult.read(path, {}, warn=lambda _: None)
    own = (Series(case, case.benchmark) for case in cases if not case.is_peer)
    return any(stored.point(series).status == "ok" for series in own)
