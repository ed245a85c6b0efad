"""What every page knows about a machine: its latest result, and how much work it has."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kernelwatch.report.timelines import Timeline
from kernelwatch.site.findings import LISTS, Entry
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.families import Family
from kernelwatch.store.history import Track

_CASES_PER_ENTRY = 12
_LONGEST_REASON = 500


def overview(
    timeline: Timeline, families: Sequence[Family], entries: Sequence[Entry]
) -> dict[str, Any]:
    current = [family for family in families if family.is_current]
    counts = Counter(name for entry in entries for name in entry.lists)
    return {
        "latest": _latest(timeline),
        "commitCount": len(timeline.history.results),
        "caseCount": sum(len(family.own_tracks) for family in current),
        "counts": {name: counts[name] for name in LISTS},
        "failing": [group for family in current for group in _failing(timeline, family)],
    }


def _latest(timeline: Timeline) -> dict[str, Any]:
    result = timeline.history.results[-1]
    records = timeline.history.open(result).evidence.records
    position = timeline.position(result)
    system = records[-1].system if records else None
    hardware = result.setup.get("gpu"), result.setup.get("cpu")
    return {
        **describe_commit(timeline, result.commit),
        "measured": max([result.started_at, *(each.started_at for each in records)]) or result.date,
        "newerCommits": 0 if position is None else len(timeline.commits) - 1 - position,
        "hardware": (system.gpu or system.cpu)
        if system
        else next((str(name) for name in hardware if name and name != "none"), None),
        "isCpuOnly": system is not None and system.gpu is None,
    }


def _failing(timeline: Timeline, family: Family) -> Iterator[dict[str, Any]]:
    """Groups by reason the failures that are no commit's regression, such as a peer's."""
    history, latest = timeline.history, family.measured[-1]
    blamed = {
        change.series.case
        for change in timeline.changes
        if change.kind == "failure" and change.state and not change.fixed_at
    }
    groups: defaultdict[tuple[str, int], list[tuple[Track, str]]] = defaultdict(list)
    for track in family.own_tracks:
        if track.failed[latest] and track.series.case not in blamed:
            record = history.point(track.series, history.results[latest]).record
            kind, reason = (record.failure_kind, record.reason or "") if record else ("", "")
            groups[kind, _failing_since(track)].append((track, reason))
    for (_, since), members in groups.items():
        yield {
            "benchmark": family.name,
            "reason": members[0][1][:_LONGEST_REASON],
            "commit": history.results[latest].commit,
            "since": describe_commit(timeline, history.results[since].commit),
            "count": len(members),
            "cases": [
                list(family.labels(track.series.case.params).items())
                for track, _ in members[:_CASES_PER_ENTRY]
            ],
        }


def _failing_since(track: Track) -> int:
    failures = track.failed.nonzero()[0]
    last_value = (track.present & ~track.failed).nonzero()[0].max(initial=-1)
    return int(failures[failures > last_value][0])
