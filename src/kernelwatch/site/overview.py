"""The landing page's account of one machine."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernelwatch.judge.change import Change
from kernelwatch.judge.explanations import explain
from kernelwatch.judge.steps.detector import FEWEST_RESULTS
from kernelwatch.model.record import Record
from kernelwatch.report.changes import sweeps_the_suite
from kernelwatch.report.timelines import Timeline
from kernelwatch.site.standings import absent_providers, measures_speed, standings
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.families import Family
from kernelwatch.store.history import Track

_RECENT_COMMITS = 30
_CASES_PER_ROW = 12


class Overview:
    def __init__(self, timeline: Timeline, families: Sequence[Family]) -> None:
        self._timeline, self._history = timeline, timeline.history
        self._results = timeline.history.results
        self._positions = timeline.history.positions
        self._families = [family for family in families if family.is_current]
        self._family_of = {t.series: family for family in self._families for t in family.tracks}

    def as_data(self) -> dict[str, Any]:
        # What became of an earlier version of a benchmark is no longer anybody's to fix.
        latest = {family: _latest_version(family) for family in self._families}
        changes = [
            change
            for change in self._timeline.changes
            if change.kind != "failure"
            and (family := self._family_of.get(change.series))
            and change.track.versions[self._positions[change.after]] == latest[family]
        ]
        ours = [change for change in changes if not change.series.case.is_peer]
        since = len(self._results) - _RECENT_COMMITS
        recent = [change for change in ours if self._positions[change.after] >= since]
        return {
            "latest": self._latest(),
            "commitCount": len(self._results),
            "caseCount": sum(len(family.own_tracks) for family in self._families),
            "isShort": len(self._results) < FEWEST_RESULTS,
            "recentCommits": _RECENT_COMMITS,
            "failing": [group for family in self._families for group in self._failing(family)],
            "regressions": self._by_commit(c for c in ours if c.state == "open"),
            "improvements": self._by_commit(c for c in recent if not (c.worse or c.excuse)),
            "machineChanges": self._by_commit(c for c in recent if c.excuse),
            "standings": sorted(self._standings(), key=lambda each: each["rows"][0]["isPeer"]),
        }

    def _records(self, index: int) -> list[Record]:
        return self._history.open(self._results[index]).evidence.records

    def _latest(self) -> dict[str, Any]:
        result, records = self._results[-1], self._records(-1)
        position = self._timeline.position(result)
        system = records[-1].system if records else None
        hardware = result.setup.get("gpu"), result.setup.get("cpu")
        return {
            **describe_commit(self._timeline, result),
            "measured": max([result.started_at, *(each.started_at for each in records)])
            or result.date,
            "newerCommits": 0 if position is None else len(self._timeline.commits) - 1 - position,
            "hardware": (system.gpu or system.cpu)
            if system
            else next((str(name) for name in hardware if name and name != "none"), None),
            "isCpuOnly": system is not None and system.gpu is None,
        }

    def _failing(self, family: Family) -> Iterator[dict[str, Any]]:
        """Cases that fail for one reason are one entry."""
        latest = family.measured[-1]
        groups: defaultdict[tuple[str, int], list[tuple[Track, str]]] = defaultdict(list)
        for track in family.own_tracks:
            if track.failed[latest]:
                record = self._history.point(track.series, self._results[latest]).record
                reason = (record and record.reason) or ""
                kind = record.failure_kind if record else ""
                groups[kind, _failing_since(track)].append((track, reason))
        for (_, since), members in groups.items():
            yield {
                "benchmark": family.name,
                "reason": members[0][1],
                "commit": self._results[latest].commit,
                "since": describe_commit(self._timeline, self._results[since]),
                "count": len(members),
                "cases": [_case(family, track) for track, _ in members[:_CASES_PER_ROW]],
            }

    def _by_commit(self, changes: Iterable[Change]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for change in changes:
            groups[self._positions[change.after]].append(change)
        return [self._commit(groups[index]) for index in sorted(groups, reverse=True)]

    def _commit(self, changes: list[Change]) -> dict[str, Any]:
        sharpest = min(changes, key=lambda change: change.places)
        start, end = (
            self._timeline.position(result) for result in (sharpest.before, sharpest.after)
        )
        rows = defaultdict(list)
        for change in sorted(changes, key=lambda c: (c.series.metric != "value", -c.size)):
            rows[change.series.benchmark.name, change.series.case.provider].append(change)
        return {
            **describe_commit(self._timeline, sharpest.after),
            "before": sharpest.before.commit,
            "unmeasured": 0 if start is None or end is None else end - start - 1,
            "span": [result.commit for result in sharpest.span] if sharpest.places > 1 else None,
            "sweeping": sweeps_the_suite(self._timeline.history, changes),
            "rows": [self._row(members) for members in rows.values()],
        }

    def _row(self, changes: list[Change]) -> dict[str, Any]:
        lead = changes[0]
        family, benchmark = self._family_of[lead.series], lead.series.benchmark
        return {
            "benchmark": family.name,
            "metric": benchmark.metric,
            "unit": benchmark.unit,
            "confirmed": any(change.confirmed for change in changes),
            "causes": explain(lead, self._history),
            "count": len(changes),
            "cases": [
                {
                    **_case(family, change.track),
                    "old": change.step.old,
                    "new": change.step.new,
                }
                for change in changes[:_CASES_PER_ROW]
            ],
        }

    def _standings(self) -> Iterator[dict[str, Any]]:
        for family in filter(measures_speed, self._families):
            rows = standings(family)
            if rows and (family.benchmarks[0].peers or any(row["share"] for row in rows)):
                latest = family.measured[-1]
                yield {
                    "benchmark": family.name,
                    "commit": self._results[latest].commit,
                    "hasSizes": family.size_axis is not None,
                    "rows": rows,
                    "absent": absent_providers(family, self._records(latest)),
                }


def _latest_version(family: Family) -> object:
    latest = family.measured[-1]
    return next(track for track in family.tracks if track.present[latest]).versions[latest]


def _failing_since(track: Track) -> int:
    """The first failure after the last value."""
    failures = track.failed.nonzero()[0]
    last_value = (track.present & ~track.failed).nonzero()[0].max(initial=-1)
    return int(failures[failures > last_value][0])


def _case(family: Family, track: Track) -> dict[str, Any]:
    return {"params": list(family.labels(track.series.case.params).items())}
