"""The judge's changes as pages show them: on a chart, in the work list, and on a commit's page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelwatch.history.change import Change, worst_first
from kernelwatch.history.explanations import explain, records_around
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.units import finite
from kernelwatch.report.changes import sweeps_the_suite
from kernelwatch.report.findings import assumed_direction
from kernelwatch.report.timelines import Timeline
from kernelwatch.site.kernels import kernel_table
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.families import Family

# The most pressing first. A past failure is also among the fixed.
LISTS = "open", "suspected", "accepted", "noise", "fixed", "failures", "better", "excused"
OPEN_LISTS = "open", "suspected"

Families = Mapping[Series, Family]


@dataclass(frozen=True)
class Entry:
    """One commit's changes that belong in one of the `LISTS`."""

    commit: str
    list: str
    changes: Sequence[Change]  # worst first

    @property
    def lists(self) -> tuple[str, ...]:
        is_past_failure = self.list == "fixed" and self.changes[0].kind == "failure"
        return (self.list, "failures") if is_past_failure else (self.list,)


def entries_of(timeline: Timeline) -> list[Entry]:
    """Sorts the open ones by size, with those in quarantine last, and the others newest first."""
    groups: defaultdict[tuple[str, str], list[Change]] = defaultdict(list)
    for each in timeline.regressions:
        name = "suspected" if each.state == "open" and not each.confirmed else each.state
        groups[each.commit, name] += each.changes
    for change in timeline.changes:
        if not (change.state or change.series.case.is_peer):
            is_gain = change.is_move and not (change.excuse or change.differs)
            groups[change.commit, "better" if is_gain else "excused"].append(change)

    def order(entry: Entry) -> tuple[Any, ...]:
        lead = entry.changes[0]
        urgency = _urgency(lead) if entry.list in OPEN_LISTS else ()
        return LISTS.index(entry.list), *urgency, -timeline.places[entry.commit]

    entries = (Entry(*key, sorted(changes, key=_urgency)) for key, changes in groups.items())
    return sorted(entries, key=order)


def _urgency(change: Change) -> tuple[Any, ...]:
    return change.quarantined, *worst_first(change)


class Findings:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._history = timeline, timeline.history
        self._unexplained = grouped(timeline.changes, lambda c: self._history.positions[c.after])
        self._has_sums = any(track.series.benchmark.parts for track in self._history.tracks)
        # By identity: a change is slow to hash.
        self._causes: dict[int, list[str]] = {}
        self._kernels: dict[int, dict[str, Any] | None] = {}

    def explain_at(self, index: int) -> None:
        """Call this while that result and the one before it are still open."""
        for change in self._unexplained.pop(index, ()):
            self._causes[id(change)] = explain(change, self._history)
            if not (change.excuse or change.series.case.is_peer):
                self._kernels[id(change)] = kernel_table(*records_around(change, self._history))

    def causes(self, change: Change) -> list[str]:
        return self._causes[id(change)]

    def on_a_chart(self, change: Change) -> dict[str, Any]:
        return {
            "name": change.series.name,
            "at": self._history.positions[change.after],
            "commit": change.commit,
            "kind": change.kind,
            "old": finite(change.step.old),
            "new": finite(change.step.new),
            "unit": change.series.benchmark.unit,
            "worse": change.worse,
            "hasOutputs": any(change.outputs),
            "differs": change.differs,
            "confirmed": change.confirmed,
            "state": change.state,
            "excuse": change.excuse,
            "isPeer": change.series.case.is_peer,
            "quarantined": change.quarantined,
            "causes": self.causes(change),
        }

    def in_a_list(self, entry: Entry, families: Families) -> dict[str, Any]:
        failing = {each.series.case for each in entry.changes if each.kind == "failure"}
        return {
            "lists": entry.lists,
            "commit": describe_commit(self._timeline, entry.commit),
            "measuredAt": list(dict.fromkeys(each.after.commit for each in entry.changes)),
            "caseCount": len({each.series.case for each in entry.changes}),
            "failingCount": len(failing),
            "lead": self._with_its_case(entry.changes[0], families),
        }

    def for_a_search(self, entry: Entry, families: Families) -> dict[str, Any]:
        changes = [self._with_its_case(each, families) for each in entry.changes]
        return {**self.in_a_list(entry, families), "lead": None, "changes": changes}

    def on_a_page(self, entries: Sequence[Entry], families: Families) -> dict[str, Any]:
        """`entries` are those of one commit."""
        changes = [change for entry in entries for change in entry.changes]
        return {
            "commit": describe_commit(self._timeline, entries[0].commit),
            "isSweeping": sweeps_the_suite(self._history, changes),
            "changes": [self._in_full(each, families) for each in changes],
        }

    def _with_its_case(self, change: Change, families: Families) -> dict[str, Any]:
        family = families[change.series]
        return {
            **self.on_a_chart(change),
            "benchmark": family.name,
            "metric": change.series.metric,
            "params": list(family.labels(change.series.case.params).items()),
            "since": change.since,
            "others": self._timeline.commits_between(change.since, change.commit),
            "note": change.note,
            "fixedAt": change.fixed_at and describe_commit(self._timeline, change.fixed_at.commit),
        }

    def _in_full(self, change: Change, families: Families) -> dict[str, Any]:
        case, benchmark = change.series.case, change.series.benchmark
        listed = zip(case.params, case.benchmark.params, strict=False)
        ends = change.span if change.kind == "drift" else (change.before, change.after)
        is_assumed = benchmark.direction_is_assumed and change.is_move
        return {
            **self._with_its_case(change, families),
            "method": case.benchmark.name,
            "series": benchmark.name,
            "stored": case.params,
            "isListed": all(value in values for value, values in listed),
            "before": change.before.commit,
            "after": change.after.commit,
            "bounds": change.bounds,
            "sumsAt": self._has_sums and [self._history.positions[each] for each in ends],
            "threshold": change.threshold,
            "decidedAt": finite(change.decided_at),
            "assumption": assumed_direction(benchmark) if is_assumed else None,
            "kernels": self._kernels.get(id(change)),
            "rechecks": list(_rechecks(change)),
        }


def _rechecks(change: Change) -> Iterator[dict[str, Any]]:
    for each in change.rechecks:
        yield {
            "before": each.before,
            "after": each.after,
            "verdict": each.verdict,
            "ratio": finite(each.ratio),
            "checkedAt": finite(each.checked_at),
            "isProof": each == change.proof,
        }
