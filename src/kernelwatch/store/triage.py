"""What people decided about regressions: triage.jsonl in the results folder."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import msgspec

from kernelwatch.git.history import Identity
from kernelwatch.model.record import Params
from kernelwatch.store.files import Warn, append_line, parse_lines, parse_object, read_if_present

FORMAT = 2
_NAME = "triage.jsonl"

Action = Literal["accept", "noise", "reopen"]


@dataclass(frozen=True)
class Decision:
    """A decision about one series at one commit. Of several, the latest counts."""

    machine: str
    environment: str
    benchmark: str
    params: Params
    kind: str
    before: str
    after: str
    ratio: float | None
    action: Action
    note: str
    decided_at: float
    # Format 1 lacks these two.
    versions: tuple[str | None, ...] = ()  # of the benchmark, in which the regression was seen
    identity: Identity | None = None  # of the commit `after`


def read_decisions(results: Path, warn: Warn) -> list[Decision]:
    """Returns the oldest first, however a merge has ordered the lines."""
    decisions = parse_lines(results / _NAME, read_if_present(results / _NAME), _decision, warn)
    return sorted(decisions, key=lambda each: (each.decided_at, each.action, each.note))


def _decision(line: bytes) -> Decision:
    data = parse_object(line)
    if data.get("format") not in (1, FORMAT):
        raise ValueError(f"its format is not 1 or {FORMAT}")
    return msgspec.convert(data, Decision)


def add_decisions(results: Path, decisions: Iterable[Decision]) -> None:
    lines = (json.dumps({"format": FORMAT, **asdict(each)}) for each in decisions)
    append_line(results / _NAME, "\n".join(lines))
