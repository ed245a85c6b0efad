"""The files that pages load on demand: a catalogue, then series, commits and their evidence."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.judge.changes import Change
from kernelwatch.judge.verdicts import default_threshold
from kernelwatch.report.changes import Timeline, explain
from kernelwatch.site.evidence import EvidenceScan
from kernelwatch.site.standings import absent_providers, measures_speed
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.evidence import Record
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.methods import Method, Track, are_numbers


def write_script(path: Path, data: Any) -> None:
    """A script rather than JSON: a page opened from disk may run one, but not fetch a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"provide({json.dumps(data, separators=(',', ':'))});\n", encoding="ascii")


class DataWriter:
    """Writes one timeline. Pages name a track by its position among those of all methods."""

    def __init__(
        self, folder: Path, timeline: Timeline, methods: Sequence[Method], evidence: EvidenceLookup
    ) -> None:
        self._folder = folder
        self._timeline = timeline
        self._methods = methods
        self._evidence = evidence
        tracks = (track for method in methods for track in method.tracks)
        self._ids = {track: position for position, track in enumerate(tracks)}
        self._changes = defaultdict(list)
        # In order of commit, so that each evidence file is read once.
        for change in timeline.changes:
            key = change.series.benchmark.name, change.series.params
            self._changes[key].append(self._change(change))

    def write(self, problems: list[str]) -> None:
        runs = self._timeline.history.runs
        scan = EvidenceScan(runs, problems)
        commits = [describe_commit(self._timeline, run) for run in runs]
        for index, commit in enumerate(commits):
            if packed := scan.pack(index):
                commit["hasEvidence"] = True
                write_script(self._folder / "evidence" / f"{index}.js", packed)
        self._write_commits()
        benchmarks = [
            self._describe(method, self._write_series(method, scan)) for method in self._methods
        ]
        write_script(self._folder / "catalogue.js", {"commits": commits, "benchmarks": benchmarks})

    def _write_commits(self) -> None:
        tables = [np.array(each).T for each in zip(*map(_columns, self._ids), strict=True)]
        for index, columns in enumerate(zip(*tables, strict=True)):
            write_script(self._folder / "commits" / f"{index}.js", _points(*columns))

    def _write_series(self, method: Method, scan: EvidenceScan) -> dict[Track, int]:
        """The providers of one shape and metric are drawn together, so they share a file."""
        marks = scan.marks(method.benchmarks[0].method, method.measured)
        groups = defaultdict(list)
        for track in method.tracks:
            groups[track.benchmark.name, method.shape(track.params)].append(track)
        files = {}
        for group in groups.values():
            number = self._ids[group[0]]
            files.update(dict.fromkeys(group, number))
            series = {self._ids[track]: self._series(track) for track in group}
            write_script(
                self._folder / "series" / f"{number}.js", {"series": series, "marks": marks}
            )
        return files

    def _series(self, track: Track) -> dict[str, Any]:
        judged = track.benchmark.method if track.benchmark.restates_time else track.benchmark.name
        return {**_points(*_columns(track)), "changes": self._changes[judged, track.params]}

    def _change(self, change: Change) -> dict[str, Any]:
        return {
            "at": self._timeline.history.positions[change.after],
            "old": change.step.old,
            "new": change.step.new,
            "unit": change.series.benchmark.unit,
            "kind": "machine" if change.by_machine else "worse" if change.worse else "better",
            "confirmed": change.step.confirmed,
            "causes": explain(change, self._evidence),
        }

    def _describe(self, method: Method, files: dict[Track, int]) -> dict[str, Any]:
        own = method.benchmarks[0]
        latest = self._evidence.records(self._timeline.history.runs[method.measured[-1]])
        records = [record for record in latest if record.benchmark == own.method]
        measured = {record.params: record for record in records if record.status == "ok"}
        positions = [{value: at for at, value in enumerate(axis)} for axis in method.axes]
        return {
            "name": method.name,
            "method": own.method,
            "title": own.pretty_name,
            "doc": own.doc,
            "code": own.code,
            "isCurrent": method.is_current,
            "measuresSpeed": measures_speed(method),
            "latest": method.measured[-1],
            "versions": _versions(method),
            "axes": [
                {
                    "name": name,
                    "stored": list(axis),
                    "labels": list(axis.values()),
                    "isNumeric": are_numbers(axis),
                }
                for name, axis in zip(method.param_names, method.axes, strict=True)
            ],
            "providerAxis": method.provider_axis,
            "sizeAxis": method.size_axis,
            "peers": own.peers,
            "absent": absent_providers(method, records),
            "metrics": [
                {
                    "key": each.metric or "value",
                    "unit": each.unit,
                    "higherIsBetter": each.higher_is_better,
                    "isRate": each.restates_time,
                }
                for each in method.benchmarks
            ],
            "tracks": [
                {
                    "id": self._ids[track],
                    "file": files[track],
                    "metric": track.metric,
                    "at": [
                        axis[value] for axis, value in zip(positions, track.params, strict=True)
                    ],
                    "threshold": _threshold(track, measured.get(track.params)),
                }
                for track in method.tracks
            ],
        }


def _columns(track: Track) -> tuple[NDArray[Any], ...]:
    return track.values, track.details.low, track.details.high, track.details.failed


def _points(
    values: NDArray[Any], low: NDArray[Any], high: NDArray[Any], failed: NDArray[Any]
) -> dict[str, Any]:
    """As in asv's results, null is a failed case and NaN one that was not measured."""
    cells = values.tolist()
    for index in np.flatnonzero(failed):
        cells[index] = None
    spread = np.isfinite(low).any()
    return {
        "values": cells,
        "low": low.tolist() if spread else [],
        "high": high.tolist() if spread else [],
    }


def _threshold(track: Track, record: Record | None) -> float:
    if track.benchmark.threshold is not None:
        return track.benchmark.threshold
    # A result without evidence was timed by asv, on the host.
    return default_threshold(record or Record(track.benchmark.name), track.metric)


def _versions(method: Method) -> list[dict[str, Any]]:
    """Each run from which the benchmark has another version."""
    versions: dict[int, str | None] = {}
    for track in method.own_tracks:
        for part in track.parts:
            runs = np.flatnonzero(np.isfinite(part.values)).tolist()
            versions.update(dict.fromkeys(runs, part.version))
    starts: list[dict[str, Any]] = []
    for index in sorted(versions):
        if not starts or starts[-1]["version"] != versions[index]:
            starts.append({"at": index, "version": versions[index]})
    return starts
