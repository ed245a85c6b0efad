"""Writes CSV in which text stays text, also in a spreadsheet."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from kernelwatch.report.terminal import printable

if TYPE_CHECKING:
    from _typeshed import SupportsWrite

Cell = str | float | None

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d*)?(e[+-]?\d+)?", re.IGNORECASE)


def write_csv(rows: Iterable[Sequence[Cell]], file: "SupportsWrite[str]") -> None:
    csv.writer(file).writerows(map(_cell, row) for row in rows)


def utc_time(seconds: float, pattern: str) -> str:
    """Returns an empty string for a time that no calendar holds."""
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime(pattern)
    except (OverflowError, ValueError, OSError):
        return ""


def _cell(value: Cell) -> str:
    if not isinstance(value, str):
        return repr(float(value)) if value is not None and math.isfinite(value) else ""
    # Standard output may be a terminal.
    value = re.sub(r"[^\t\r\n]+", lambda line: printable(line[0]), value)
    is_formula = _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
