"""The changes in a history, as JSON and as text grouped by commit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernelwatch.history.change import Change
from kernelwatch.history.changes import with_rates
from kernelwatch.history.explanations import explain
from kernelwatch.model.grouping import grouped
from kernelwatch.model.units import counted, format_change, format_value
from kernelwatch.report.csv.cells import utc_time
from kernelwatch.report.findings import assumed_direction
from kernelwatch.report.terminal import printable
from kernelwatch.report.timelines import Timeline
from kernelwatch.store.history import History

_ROWS_PER_COMMIT = 8
_FEWEST_FOR_A_SWEEP = 8


def as_json(timelines: Iterable[Timeline], only_open: bool = False) -> list[dict[str, Any]]:
    """Leaves out moves that are no commit's doing, which `worse` would misrepresent."""
    return [
        {
            "machine": timeline.history.machine,
            "environment": timeline.history.environment,
            "benchmark": change.series.benchmark.name,
            "params": list(change.series.case.params),
            "before": change.since,
            "after": change.commit,
            "ratio": change.step.ratio,
            "worse": change.worse,
            "status": "confirmed" if change.confirmed else "suspected",
            "state": change.state,
            **({} if change.kind == "step" else {"kind": change.kind}),
            **({"differences": change.differences} if any(change.outputs) else {}),
        }
        for timeline in timelines
        for change in with_rates(timeline.history, _listed(timeline, only_open))
        if not change.excuse
    ]


def as_text(timelines: Iterable[Timeline], only_open: bool = False) -> str:
    sections = ("\n".join(map(printable, _section(each, only_open))) for each in timelines)
    return "\n\n".join(sections)


def size_of(change: Change) -> str:
    if not change.is_move:
        return "fails" if change.kind == "failure" else "differs"
    return "from 0" if change.step.ratio is None else format_change(change.step.ratio)


def levels_of(change: Change) -> tuple[str, str]:
    if change.kind == "output":
        return "", ""
    unit, new = change.series.benchmark.unit, change.step.new if change.is_move else None
    return format_value(change.step.old, unit), format_value(new, unit)


def _listed(timeline: Timeline, only_open: bool) -> Sequence[Change]:
    if not only_open:
        return timeline.changes
    return [each for each in timeline.changes if each.state == "open" and each.confirmed]


def _section(timeline: Timeline, only_open: bool) -> Iterator[str]:
    history, changes = timeline.history, _listed(timeline, only_open)
    yield (
        f"{history.machine}, {history.environment}: {len(history.tracks)} series over "
        f"{counted(len(history.results), 'commit')} "
        f"{'of' if timeline.commits else 'ordered by'} {timeline.order}"
    )
    if len(history.results) < 2:
        yield "Too few commits: a step needs two."
    elif not changes:
        yield "No confirmed regression is open." if only_open else "No steps."
    groups = grouped(changes, lambda change: (change.commit, change.kind == "drift"))
    for group in sorted(groups.values(), key=lambda each: -timeline.places[each[0].commit]):
        yield ""
        yield from _commit(timeline, group)


def _commit(timeline: Timeline, changes: list[Change]) -> Iterator[str]:
    # The sharpest step tells best where they all happened.
    sharpest = min(changes, key=lambda change: (not change.proof, change.candidate_count))
    yield _heading(timeline, sharpest)
    if sharpest.candidate_count > 1 and not sharpest.proof:
        yield f"  the likeliest place; noise allows {_range(*sharpest.bounds)}"

    changes = sorted(changes, key=lambda c: (bool(c.excuse), not c.worse, -c.size))
    alike = grouped(
        changes, lambda c: (c.series.benchmark.name, _verdict(c), c.series.case.is_peer, c.note)
    )
    rows = list(alike.values())
    told: set[str] = set()
    table = [_cells(row) for row in rows[:_ROWS_PER_COMMIT]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row, (verdict, size, values, cases) in zip(rows, table, strict=False):
        yield f"  {verdict:<{widths[0]}}  {size:>{widths[1]}}  {values:<{widths[2]}}  {cases}"
        notes = [note for note in _notes(row[0], timeline.history) if note not in told]
        told.update(notes)
        yield from (f"      {note}" for note in notes)
    if rest := Counter(_verdict(change) for row in rows[_ROWS_PER_COMMIT:] for change in row):
        yield "  and " + "; ".join(f"{count} more {verdict}" for verdict, count in rest.items())
    if sweeps_the_suite(timeline.history, changes):
        yield "  so many benchmarks moved at once that the machine or a dependency may be the cause"


def _notes(change: Change, history: History) -> Iterator[str]:
    yield from explain(change, history)
    if change.series.benchmark.direction_is_assumed and change.is_move:
        yield assumed_direction(change.series.benchmark)
    if recheck := change.proof or next(reversed(change.rechecks), None):
        size = f" {format_change(recheck.ratio)}" if recheck.ratio else ""
        yield f"rechecked {_range(recheck.before, recheck.after)}: {recheck.verdict}{size}"
    if change.note:
        yield f"note: {change.note}"


def _heading(timeline: Timeline, change: Change) -> str:
    commit = timeline.commit(change.commit)
    is_measured = change.commit == change.after.commit
    date = commit.date if commit and not is_measured else change.after.date
    parts = [_range(change.since, change.commit), utc_time(date, "%Y-%m-%d")]
    if change.kind == "drift":
        parts.append("a slow drift from the best level, with no single culprit")
    elif commit:
        parts.append(commit.subject)
        if commit.hash != change.commit:
            parts.append(f"(since rewritten as {commit.hash[:8]})")
        if others := timeline.commits_between(change.since, change.commit):
            earlier = f"one of the {others} commits" if others > 1 else "the commit"
            parts.append(f"(or {earlier} before)")
    return "  ".join(part for part in parts if part)


def _cells(row: list[Change]) -> tuple[str, str, str, str]:
    """A row is one benchmark's cases that moved the same way, led by the one that moved most."""
    lead, values = row[0], " -> ".join(filter(None, levels_of(row[0])))
    cases = lead.series.long_name + (" (peer)" if lead.series.case.is_peer else "")
    if len(row) > 1:
        cases += f" and {counted(len(row) - 1, 'more case')}"
        cases += f", down to {size_of(row[-1])}" if lead.is_move else ""
    return _verdict(lead), size_of(lead) if lead.is_move else "", values, cases


def _verdict(change: Change) -> str:
    if change.excuse:
        return "unexplained" if change.excuse == "unchanged" else "machine change"
    words = "failing" if change.kind == "failure" else "worse" if change.worse else "better"
    if change.kind == "output":
        words = "differs" if change.worse else "differs, but checked"
    elif change.differs:
        words += ", with other outputs"
    words = words if change.confirmed else f"suspected {words}"
    if change.state == "fixed" and change.fixed_at:
        return f"{words}, fixed at {change.fixed_at.commit[:8]}"
    if change.state in ("accepted", "noise"):
        return f"{words}, {change.state}"
    return f"{words}, quarantined" if change.quarantined else words


def sweeps_the_suite(history: History, changes: Sequence[Change]) -> bool:
    """Without peers, this is the only sign of a new machine."""
    moved = {each.series.case.benchmark for each in changes if each.is_move}
    if len(moved) < _FEWEST_FOR_A_SWEEP:
        return False
    cases = [track.series.case for track in history.tracks]
    has_peers = any(case.is_peer for case in cases)
    return not has_peers and len(moved) >= len({case.benchmark for case in cases}) / 5


def _range(before: str, after: str) -> str:
    return f"{before[:8]}..{after[:8]}"
