"""The changes in a history, as JSON and as text grouped by commit."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelwatch.git.history import Commit
from kernelwatch.judge.changes import Change, explain, with_rates
from kernelwatch.model.units import counted, format_change, format_value
from kernelwatch.report.csv.cells import utc_time
from kernelwatch.report.findings import assumed_direction
from kernelwatch.report.terminal import printable
from kernelwatch.store.history import History, Result

_ROWS_PER_COMMIT = 8
_FEWEST_FOR_A_SWEEP = 8


@dataclass(frozen=True)
class Timeline:
    """A history in its final order, with its changes. `positions` index `commits`."""

    history: History
    changes: Sequence[Change]
    order: str
    positions: Mapping[str, int] = field(default_factory=dict)
    commits: Sequence[Commit] = ()

    def position(self, result: Result) -> int | None:
        position = self.positions.get(result.commit, -1)
        return position if 0 <= position < len(self.commits) else None


def as_json(timelines: Iterable[Timeline]) -> list[dict[str, Any]]:
    """Machine changes are left out: `worse` would call each a regression or an improvement."""
    return [
        {
            "machine": timeline.history.machine,
            "environment": timeline.history.environment,
            "benchmark": change.series.benchmark.name,
            "params": list(change.series.case.params),
            "before": change.before.commit,
            "after": change.after.commit,
            "ratio": change.step.ratio,
            "worse": change.worse,
            "status": "confirmed" if change.step.confirmed else "suspected",
        }
        for timeline in timelines
        for change in with_rates(timeline.history, timeline.changes)
        if not change.by_machine
    ]


def as_text(timelines: Iterable[Timeline]) -> str:
    sections = ("\n".join(map(printable, _section(each))) for each in timelines)
    return "\n\n".join(sections)


def _section(timeline: Timeline) -> Iterator[str]:
    history = timeline.history
    yield (
        f"{history.machine}, {history.environment}: {len(history.tracks)} series over "
        f"{counted(len(history.results), 'commit')} "
        f"{'of' if timeline.commits else 'ordered by'} {timeline.order}"
    )
    if len(history.results) < 2:
        yield "Too few commits: a step needs two."
    elif not timeline.changes:
        yield "No steps."
    for changes in reversed(_grouped(timeline.changes, lambda change: change.after.commit)):
        yield ""
        yield from _commit(timeline, changes)


def _commit(timeline: Timeline, changes: list[Change]) -> Iterator[str]:
    # The sharpest step tells best where they all happened.
    sharpest = min(changes, key=lambda change: change.places)
    yield _heading(timeline, sharpest.before, sharpest.after)
    if sharpest.places > 1:
        yield f"  the likeliest place; noise allows {_range(*sharpest.span)}"

    changes = sorted(changes, key=lambda c: (c.by_machine, not c.worse, -c.size))
    rows = _grouped(
        changes, lambda c: (c.series.benchmark.name, _verdict(c), c.series.case.is_peer)
    )
    told: set[str] = set()
    table = [_cells(row) for row in rows[:_ROWS_PER_COMMIT]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row, (verdict, size, values, cases) in zip(rows, table, strict=False):
        yield f"  {verdict:<{widths[0]}}  {size:>{widths[1]}}  {values:<{widths[2]}}  {cases}"
        notes = explain(row[0], timeline.history)
        if row[0].series.benchmark.direction_is_assumed:
            notes.append(assumed_direction(row[0].series.benchmark))
        notes = [note for note in notes if note not in told]
        told.update(notes)
        yield from (f"      {note}" for note in notes)
    if rest := [change for row in rows[_ROWS_PER_COMMIT:] for change in row]:
        verdicts = _grouped(rest, _verdict)
        yield "  and " + ", ".join(f"{len(same)} more {_verdict(same[0])}" for same in verdicts)
    if sweeps_the_suite(timeline.history, changes):
        yield "  so many benchmarks moved at once that the machine or a dependency may be the cause"


def _heading(timeline: Timeline, before: Result, after: Result) -> str:
    parts = [_range(before, after), utc_time(after.date, "%Y-%m-%d")]
    start, end = timeline.position(before), timeline.position(after)
    if end is not None:
        parts.append(timeline.commits[end].subject)
        if timeline.commits[end].hash != after.commit:
            parts.append(f"(since rewritten as {timeline.commits[end].hash[:8]})")
        if start is not None and end - start > 1:
            parts.append(f"(or one of the {counted(end - start - 1, 'commit')} before)")
    return "  ".join(part for part in parts if part)


def _cells(row: list[Change]) -> tuple[str, str, str, str]:
    """One benchmark's cases that moved the same way, led by the one that moved most."""
    lead, unit = row[0], row[0].series.benchmark.unit
    values = f"{format_value(lead.step.old, unit)} -> {format_value(lead.step.new, unit)}"
    cases = lead.series.long_name + (" (peer)" if lead.series.case.is_peer else "")
    if len(row) > 1:
        others = counted(len(row) - 1, "more case")
        cases += f" and {others}, down to {_percent(row[-1].step.ratio)}"
    return _verdict(lead), _percent(lead.step.ratio), values, cases


def _verdict(change: Change) -> str:
    if change.by_machine:
        return "machine change"
    direction = "worse" if change.worse else "better"
    return direction if change.step.confirmed else f"suspected {direction}"


def sweeps_the_suite(history: History, changes: list[Change]) -> bool:
    """Without peers, this is the only sign of a new machine."""
    moved = {change.series.case.benchmark for change in changes}
    if len(moved) < _FEWEST_FOR_A_SWEEP:
        return False
    cases = [track.series.case for track in history.tracks]
    has_peers = any(case.is_peer for case in cases)
    return not has_peers and len(moved) >= len({case.benchmark for case in cases}) / 5


def _grouped(changes: Iterable[Change], key: Callable[[Change], Hashable]) -> list[list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        groups[key(change)].append(change)
    return list(groups.values())


def _percent(ratio: float | None) -> str:
    return "from 0" if ratio is None else format_change(ratio)


def _range(before: Result, after: Result) -> str:
    return f"{before.commit[:8]}..{after.commit[:8]}"
