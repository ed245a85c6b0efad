"""A note beside a result that says which cases a run still owes it.

It is written before the first case and removed after the last, so it outlives any interruption.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kernelwatch.model.record import CaseKey
from kernelwatch.store.files import parse_object, read_if_present, write_atomically

SUFFIX = ".unfinished"


@dataclass(frozen=True)
class Unfinished:
    run: str = ""
    cases: frozenset[CaseKey] = frozenset()


def parse_unfinished(content: bytes | None) -> Unfinished | None:
    """A damaged note still says that the result is unfinished."""
    try:
        return None if content is None else msgspec.convert(parse_object(content), Unfinished)
    except (ValueError, msgspec.ValidationError):
        return Unfinished()


def read_unfinished(result_path: Path) -> Unfinished | None:
    return parse_unfinished(read_if_present(result_path.with_suffix(SUFFIX)))


def write_unfinished(result_path: Path, note: Unfinished) -> None:
    """Removes the file if no case is owed."""
    path = result_path.with_suffix(SUFFIX)
    if note.cases:
        write_atomically(path, json.dumps({"run": note.run, "cases": sorted(note.cases)}))
    else:
        path.unlink(missing_ok=True)
