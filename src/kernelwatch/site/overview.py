"""The landing page's account of one machine."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernelwatch.judge.changes import Change
from kernelwatch.judge.steps.detector import FEWEST_RESULTS
from kernelwatch.report.changes import Timeline, explain, sweeps_the_suite
from kernelwatch.site.changes import open_regressions
from kernelwatch.site.standings import absent_providers, measures_speed, standings
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.methods import Method, Params, Track

_RECENT_COMMITS = 30
_CASES_PER_ROW = 12


class Overview:
    def __init__(
        self, timeline: Timeline, methods: Sequence[Method], evidence: EvidenceLookup
    ) -> None:
        self._timeline = timeline
        self._runs = timeline.history.runs
        self._positions = timeline.history.positions
        self._methods = [method for method in methods if method.is_current]
        self._evidence = evidence
        # What became of an earlier version of a benchmark is no longer anybody's to fix.
        self._current = {
            part: method
            for method in self._methods
            for version in [_latest_version(method)]
            for track in method.tracks
            for part in track.parts
            if part.version == version
        }

    def as_data(self) -> dict[str, Any]:
        changes = [change for change in self._timeline.changes if change.series in self._current]
        ours = [change for change in changes if not change.series.is_peer]
        since = len(self._runs) - _RECENT_COMMITS
        recent = [change for change in ours if self._positions[change.after] >= since]
        return {
            "latest": self._latest(),
            "commitCount": len(self._runs),
            "caseCount": sum(len(method.own_tracks) for method in self._methods),
            "isShort": len(self._runs) < FEWEST_RESULTS,
            "recentCommits": _RECENT_COMMITS,
            "failing": [group for method in self._methods for group in self._failing(method)],
            "regressions": self._by_commit(open_regressions(ours)),
            "improvements": self._by_commit(c for c in recent if not (c.worse or c.by_machine)),
            "machineChanges": self._by_commit(c for c in recent if c.by_machine),
            "standings": sorted(self._standings(), key=lambda each: each["rows"][0]["isPeer"]),
        }

    def _latest(self) -> dict[str, Any]:
        run, records = self._runs[-1], self._evidence.records(self._runs[-1])
        rank = self._timeline.rank(run)
        system = records[-1].system if records else None
        hardware = run.setup.get("gpu"), run.setup.get("cpu")
        return {
            **describe_commit(self._timeline, run),
            "measured": max([run.started_at, *(each.started_at for each in records)]) or run.date,
            "newerCommits": 0 if rank is None else len(self._timeline.commits) - 1 - rank,
            "hardware": (system.gpu or system.cpu)
            if system
            else next((str(name) for name in hardware if name and name != "none"), None),
            "isCpuOnly": system is not None and system.gpu is None,
        }

    def _failing(self, method: Method) -> Iterator[dict[str, Any]]:
        """Cases that fail for one reason are one entry."""
        latest = method.measured[-1]
        groups: defaultdict[tuple[str, int], list[tuple[Track, str]]] = defaultdict(list)
        for track in method.own_tracks:
            if track.details.failed[latest]:
                record = self._evidence.record(track.part_at(latest), self._runs[latest])
                reason = (record.reason if record and record.status == "failed" else None) or ""
                # The details after the colon may hold numbers that differ between shapes.
                groups[reason.partition(":")[0], _failing_since(track)].append((track, reason))
        for (_, since), members in groups.items():
            yield {
                "benchmark": method.name,
                "reason": members[0][1],
                "commit": self._runs[latest].commit,
                "since": describe_commit(self._timeline, self._runs[since]),
                "count": len(members),
                "cases": [_case(method, track.params) for track, _ in members[:_CASES_PER_ROW]],
            }

    def _by_commit(self, changes: Iterable[Change]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for change in changes:
            groups[self._positions[change.after]].append(change)
        return [self._commit(groups[index]) for index in sorted(groups, reverse=True)]

    def _commit(self, changes: list[Change]) -> dict[str, Any]:
        sharpest = min(changes, key=lambda change: change.places)
        start, end = (self._timeline.rank(run) for run in (sharpest.before, sharpest.after))
        rows = defaultdict(list)
        for change in sorted(changes, key=_largest_first):
            rows[change.series.benchmark.name, change.series.provider].append(change)
        return {
            **describe_commit(self._timeline, sharpest.after),
            "before": sharpest.before.commit,
            "unmeasured": 0 if start is None or end is None else end - start - 1,
            "span": [run.commit for run in sharpest.span] if sharpest.places > 1 else None,
            "sweeping": sweeps_the_suite(self._timeline.history, changes),
            "rows": [self._row(members) for members in rows.values()],
        }

    def _row(self, changes: list[Change]) -> dict[str, Any]:
        lead = changes[0]
        method, benchmark = self._current[lead.series], lead.series.benchmark
        return {
            "benchmark": method.name,
            "metric": benchmark.metric or "value",
            "unit": benchmark.unit,
            "confirmed": any(change.step.confirmed for change in changes),
            "causes": explain(lead, self._evidence),
            "count": len(changes),
            "cases": [
                {
                    **_case(method, change.series.params),
                    "old": change.step.old,
                    "new": change.step.new,
                }
                for change in changes[:_CASES_PER_ROW]
            ],
        }

    def _standings(self) -> Iterator[dict[str, Any]]:
        for method in filter(measures_speed, self._methods):
            rows = standings(method)
            if rows and (method.benchmarks[0].peers or any(row["share"] for row in rows)):
                latest = method.measured[-1]
                yield {
                    "benchmark": method.name,
                    "commit": self._runs[latest].commit,
                    "hasSizes": method.size_axis is not None,
                    "rows": rows,
                    "absent": absent_providers(method, self._evidence.records(self._runs[latest])),
                }


def _latest_version(method: Method) -> str | None:
    latest = method.measured[-1]
    return next(track for track in method.tracks if track.present[latest]).part_at(latest).version


def _failing_since(track: Track) -> int:
    """The first failure after the last value."""
    failures = track.details.failed.nonzero()[0]
    last_value = (track.present & ~track.details.failed).nonzero()[0].max(initial=-1)
    return int(failures[failures > last_value][0])


def _case(method: Method, params: Params) -> dict[str, Any]:
    return {"params": list(method.labels(params).items())}


def _largest_first(change: Change) -> tuple[bool, float]:
    ratio = change.step.ratio
    size = abs(math.log(ratio)) if ratio and ratio > 0 else math.inf
    return change.series.benchmark.metric is not None, -size
