"""The changes in a history, as JSON and as text grouped by commit."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelwatch.git.history import Commit
from kernelwatch.judge.causes import NO_CAUSE, causes, setup_differences
from kernelwatch.judge.changes import Change
from kernelwatch.judge.steps.detector import FEWEST_RESULTS
from kernelwatch.model.units import format_change, format_value
from kernelwatch.report.csv.cells import utc_time
from kernelwatch.report.escaping import printable
from kernelwatch.report.names import case_name
from kernelwatch.store.history import CaseHistory, History
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.result_file import Run

_ROWS_PER_COMMIT = 8
_FEWEST_FOR_A_SWEEP = 8


@dataclass(frozen=True)
class Timeline:
    """A history in its final order, with its changes. `ranks` index `commits`."""

    history: History
    changes: Sequence[Change]
    order: str
    ranks: Mapping[str, int] = field(default_factory=dict)
    commits: Sequence[Commit] = ()

    def rank(self, run: Run) -> int | None:
        rank = self.ranks.get(run.commit, -1)
        return rank if 0 <= rank < len(self.commits) else None


def as_json(timelines: Iterable[Timeline]) -> list[dict[str, Any]]:
    """Machine changes are left out: `worse` would call each a regression or an improvement."""
    return [
        {
            "machine": timeline.history.machine,
            "environment": timeline.history.environment,
            "benchmark": change.series.benchmark.name,
            "params": list(change.series.params),
            "before": change.before.commit,
            "after": change.after.commit,
            "ratio": change.step.ratio,
            "worse": change.worse,
            "status": "confirmed" if change.step.confirmed else "suspected",
        }
        for timeline in timelines
        for change in timeline.changes
        if not change.by_machine
    ]


def as_text(timelines: Iterable[Timeline], evidence: EvidenceLookup) -> str:
    sections = ("\n".join(map(printable, _section(each, evidence))) for each in timelines)
    return "\n\n".join(sections)


def _section(timeline: Timeline, evidence: EvidenceLookup) -> Iterator[str]:
    history = timeline.history
    cases = {(series.benchmark.name, series.params) for series in history.series}
    yield (
        f"{history.machine}, {history.environment}: {_count(len(cases), 'series', 'series')} over "
        f"{_count(len(history.runs), 'commit', 'commits')} "
        f"{'of' if timeline.commits else 'ordered by'} {timeline.order}"
    )
    if len(history.runs) < FEWEST_RESULTS:
        yield f"Too few commits: a step shows only from {FEWEST_RESULTS} on."
    elif not timeline.changes:
        yield "No steps."
    for changes in reversed(_grouped(timeline.changes, lambda change: change.after.commit)):
        yield ""
        yield from _commit(timeline, _without_restatements(changes), evidence)


def _commit(timeline: Timeline, changes: list[Change], evidence: EvidenceLookup) -> Iterator[str]:
    # The sharpest step tells best where they all happened.
    sharpest = min(changes, key=lambda change: change.places)
    yield _heading(timeline, sharpest.before, sharpest.after)
    if sharpest.places > 1:
        yield f"  the likeliest place; noise allows {_range(*sharpest.span)}"

    changes = sorted(changes, key=lambda c: (c.by_machine, not c.worse, -_size(c)))
    rows = _grouped(changes, lambda c: (c.series.benchmark.name, _verdict(c), c.series.is_peer))
    told: set[str] = set()
    table = [_cells(row) for row in rows[:_ROWS_PER_COMMIT]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row, (verdict, size, values, cases) in zip(rows, table, strict=False):
        yield f"  {verdict:<{widths[0]}}  {size:>{widths[1]}}  {values:<{widths[2]}}  {cases}"
        notes = [note for note in explain(row[0], evidence) if note not in told]
        told.update(notes)
        yield from (f"      {note}" for note in notes)
    if rest := [change for row in rows[_ROWS_PER_COMMIT:] for change in row]:
        verdicts = _grouped(rest, _verdict)
        yield "  and " + ", ".join(f"{len(same)} more {_verdict(same[0])}" for same in verdicts)
    if sweeps_the_suite(timeline.history, changes):
        yield "  so many benchmarks moved at once that the machine or a dependency may be the cause"


def _heading(timeline: Timeline, before: Run, after: Run) -> str:
    parts = [_range(before, after), utc_time(after.date, "%Y-%m-%d")]
    start, end = timeline.rank(before), timeline.rank(after)
    if end is not None:
        parts.append(timeline.commits[end].subject)
        if timeline.commits[end].hash != after.commit:
            parts.append(f"(since rewritten as {timeline.commits[end].hash[:8]})")
        if start is not None and end - start > 1:
            parts.append(f"(or one of the {_count(end - start - 1, 'commit', 'commits')} before)")
    return "  ".join(part for part in parts if part)


def _cells(row: list[Change]) -> tuple[str, str, str, str]:
    """One benchmark's cases that moved the same way, led by the one that moved most."""
    lead, unit = row[0], row[0].series.benchmark.unit
    values = f"{format_value(lead.step.old, unit)} -> {format_value(lead.step.new, unit)}"
    cases = _case(lead.series) + (" (peer)" if lead.series.is_peer else "")
    if len(row) > 1:
        others = _count(len(row) - 1, "more case", "more cases")
        cases += f" and {others}, down to {_percent(row[-1].step.ratio)}"
    return _verdict(lead), _percent(lead.step.ratio), values, cases


def _verdict(change: Change) -> str:
    if change.by_machine:
        return "machine change"
    direction = "worse" if change.worse else "better"
    return direction if change.step.confirmed else f"suspected {direction}"


def explain(change: Change, evidence: EvidenceLookup) -> list[str]:
    before, after = change.span if change.by_machine else (change.before, change.after)
    old, new = evidence.record(change.series, before), evidence.record(change.series, after)
    notes = causes(old, new) if old and new else setup_differences(before.setup, after.setup)
    if change.by_machine:
        notes.append("the hardware changed and the peers moved alike: not a regression")
    elif change.peer_ratio is not None and not change.series.is_peer:
        notes.append(f"the peers moved too, by {_percent(change.peer_ratio)}: perhaps not the code")
    return notes or ([NO_CAUSE] if old and new else [])


def _without_restatements(changes: list[Change]) -> list[Change]:
    """Of a case's time and the throughputs that restate it, only the first that moved."""

    def quantity(change: Change) -> Hashable:
        benchmark = change.series.benchmark
        return benchmark.method if benchmark.restates_time else benchmark.name, change.series.params

    time_first = sorted(changes, key=lambda change: change.series.benchmark.restates_time)
    return [same[0] for same in _grouped(time_first, quantity)]


def sweeps_the_suite(history: History, changes: list[Change]) -> bool:
    """Without peers, this is the only sign of a new machine."""
    moved = {change.series.benchmark.method for change in changes}
    if len(moved) < _FEWEST_FOR_A_SWEEP:
        return False
    methods = {series.benchmark.method for series in history.series}
    has_peers = any(series.is_peer for series in history.series)
    return not has_peers and len(moved) >= len(methods) / 5


def _grouped(changes: Iterable[Change], key: Callable[[Change], Hashable]) -> list[list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        groups[key(change)].append(change)
    return list(groups.values())


def _size(change: Change) -> float:
    # Rounded, so that equal changes keep the order of their parameters.
    ratio = change.step.ratio
    return round(abs(math.log(ratio)), 6) if ratio and ratio > 0 else math.inf


def _case(series: CaseHistory) -> str:
    names, params = series.benchmark.param_names, series.params
    if len(names) == len(params):
        params = tuple(f"{name}={value}" for name, value in zip(names, params, strict=True))
    return case_name(series.benchmark.name, params)


def _percent(ratio: float | None) -> str:
    return "from 0" if ratio is None else format_change(ratio)


def _range(before: Run, after: Run) -> str:
    return f"{before.commit[:8]}..{after.commit[:8]}"


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
