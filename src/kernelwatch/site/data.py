"""The files that pages load on demand: a catalogue, then series, commits and their evidence."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.config.settings import Settings
from kernelwatch.judge.change import Change
from kernelwatch.judge.explanations import explain
from kernelwatch.judge.thresholds import threshold_for
from kernelwatch.report.timelines import Timeline
from kernelwatch.site.evidence import EvidencePacker
from kernelwatch.site.standings import absent_providers, measures_speed
from kernelwatch.site.timelines import describe_commit
from kernelwatch.store.families import Family, are_numbers
from kernelwatch.store.history import Track


def write_script(path: Path, data: Any) -> None:
    """A script rather than JSON: a page opened from disk may run one, but not fetch a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"provide({json.dumps(data, separators=(',', ':'))});\n", encoding="ascii")


class DataWriter:
    """Writes one timeline. Pages name a track by its position among those of all families."""

    def __init__(
        self, folder: Path, timeline: Timeline, families: Sequence[Family], settings: Settings
    ) -> None:
        self._folder, self._families, self._settings = folder, families, settings
        self._timeline, self._history = timeline, timeline.history
        tracks = (track for family in families for track in family.tracks)
        self._ids = {track: position for position, track in enumerate(tracks)}
        self._packer = EvidencePacker(self._history, [t.series for t in self._ids], settings)
        self._changes = defaultdict(list)
        # In order of commit, so that each evidence file is read once.
        for change in (each for each in timeline.changes if each.kind != "failure"):
            self._changes[change.series].append(self._change(change))

    def write(self) -> None:
        commits = [describe_commit(self._timeline, result) for result in self._history.results]
        tables = [np.stack(each, axis=1) for each in zip(*map(_columns, self._ids), strict=True)]
        for index, columns in enumerate(zip(*tables, strict=True)):
            packed, intervals = self._packer.pack(index)
            points = {**_points(*columns), "intervals": intervals}
            write_script(self._folder / "commits" / f"{index}.js", points)
            if packed:
                commits[index]["hasEvidence"] = True
                write_script(self._folder / "evidence" / f"{index}.js", packed)
        benchmarks = [self._describe(each, self._write_series(each)) for each in self._families]
        write_script(self._folder / "catalogue.js", {"commits": commits, "benchmarks": benchmarks})

    def _write_series(self, family: Family) -> dict[Track, int]:
        """The providers of one shape and metric are drawn together, so they share a file."""
        marks = self._packer.marks(family.source, family.measured)
        groups = defaultdict(list)
        for track in family.tracks:
            groups[track.series.benchmark, track.series.case.shape].append(track)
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
        changes = self._changes[track.series] or self._changes[track.series.judged_by]
        return {**_points(*_columns(track)), "changes": changes}

    def _change(self, change: Change) -> dict[str, Any]:
        return {
            "at": self._history.positions[change.after],
            "old": change.step.old,
            "new": change.step.new,
            "unit": change.series.benchmark.unit,
            "kind": "machine" if change.excuse else "worse" if change.worse else "better",
            "confirmed": change.confirmed,
            "causes": explain(change, self._history),
        }

    def _describe(self, family: Family, files: dict[Track, int]) -> dict[str, Any]:
        own = family.benchmarks[0]
        records = self._history.open(self._history.results[family.measured[-1]]).evidence.records
        positions = [{value: at for at, value in enumerate(axis)} for axis in family.axes]
        return {
            "name": family.name,
            "method": family.source,
            "title": own.pretty_name,
            "doc": own.doc,
            "code": own.code,
            "isCurrent": family.is_current,
            "measuresSpeed": measures_speed(family),
            "latest": family.measured[-1],
            "versions": _versions(family),
            "axes": [
                {
                    "name": name,
                    "stored": list(axis),
                    "labels": list(axis.values()),
                    "isNumeric": are_numbers(axis),
                }
                for name, axis in zip(family.param_names, family.axes, strict=True)
            ],
            "providerAxis": family.provider_axis,
            "sizeAxis": family.size_axis,
            "peers": own.peers,
            "absent": absent_providers(family, records),
            "metrics": [
                {
                    "key": each.metric,
                    "unit": each.unit,
                    "higherIsBetter": each.higher_is_better,
                    "isRate": each.restates_time,
                }
                for each in family.benchmarks
            ],
            "tracks": [
                {
                    "id": self._ids[track],
                    "file": files[track],
                    "metric": track.series.metric,
                    "at": [
                        axis[value]
                        for axis, value in zip(positions, track.series.case.params, strict=True)
                    ],
                    "threshold": threshold_for(track.series, None, self._settings),
                }
                for track in family.tracks
            ],
        }


def _columns(track: Track) -> tuple[NDArray[Any], ...]:
    assert track.quartiles is not None
    return track.values, *track.quartiles.T, track.failed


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


def _versions(family: Family) -> list[dict[str, Any]]:
    """Each result from which the benchmark has another version."""
    versions = {at: track.versions[at] for track in family.own_tracks for at in track.measured}
    starts: list[dict[str, Any]] = []
    for index in sorted(versions):
        if not starts or starts[-1]["version"] != versions[index]:
            starts.append({"at": index, "version": versions[index]})
    return starts
