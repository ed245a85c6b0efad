"""A call's launches on both sides of a change: the time of each, and whose machine code differs."""

import statistics
from typing import Any

from kernelwatch.compare.launches import Match, matched, resource_differences
from kernelwatch.model.record import Launch, Record
from kernelwatch.model.units import finite

_MOST_ROWS = 12


def kernel_table(before: Record | None, after: Record | None) -> dict[str, Any] | None:
    """The launches that differ come first, and then those whose time moved most."""
    if not (before and after and before.launches and after.launches):
        return None
    matches = matched(before.launches, after.launches)
    matches.sort(key=lambda each: (not each.differs, -abs(each.growth)))
    return {
        "rows": [_row(each, before, after) for each in matches[:_MOST_ROWS]],
        "count": len(matches),
    }


def _row(match: Match, before: Record, after: Record) -> dict[str, Any]:
    old, new = match.before, match.after
    return {
        "name": match.launch.short_name,
        "fullName": match.launch.name,
        "count": match.launch.count,
        "seconds": [_seconds(old, before), _seconds(new, after)],
        "code": _code(match),
        "differences": list(resource_differences(old, new)) if old and new else [],
    }


def _seconds(launch: Launch | None, record: Record) -> float | None:
    if launch is None:
        return None
    if launch.seconds is not None:
        return finite(launch.seconds)
    # A graph of one launch takes as long as that launch.
    is_alone = record.method == "graph" and len(record.launches or ()) == 1 and record.processes
    return statistics.median(record.values["value"]) if is_alone else None


def _code(match: Match) -> str | None:
    if not (match.before and match.after):
        return "added" if match.after else "dropped"
    if match.launch.is_transfer:
        return None
    return "changed" if match.code_changed else "same" if match.is_identified else "unknown"
