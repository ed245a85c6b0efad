"""A note beside a result that says which cases a run still owes it.

It is written before the first case and removed after the last, so it outlives any interruption.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.store.evidence import CaseKey
from kernelwatch.store.files import write_atomically


@dataclass(frozen=True)
class Unfinished:
    run: str
    cases: frozenset[CaseKey]


def unfinished_path(result_path: Path) -> Path:
    return result_path.with_suffix(".unfinished")


def read_unfinished(result_path: Path) -> Unfinished | None:
    try:
        note = json.loads(unfinished_path(result_path).read_text(encoding="utf-8"))
        return Unfinished(note["run"], frozenset((name, tuple(p)) for name, p in note["cases"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def write_unfinished(result_path: Path, note: Unfinished) -> None:
    """Removes the file if no case is owed."""
    if note.cases:
        text = json.dumps({"run": note.run, "cases": sorted(note.cases)})
        write_atomically(unfinished_path(result_path), text)
    else:
        unfinished_path(result_path).unlink(missing_ok=True)
