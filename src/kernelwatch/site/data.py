"""Writes the files that one timeline's pages load on demand."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.settings import Settings
from kernelwatch.report.timelines import Timeline
from kernelwatch.site.catalogue import Catalogue
from kernelwatch.site.evidence import STATISTIC_BITS, EvidencePacker
from kernelwatch.site.findings import OPEN_LISTS, Findings, entries_of
from kernelwatch.site.intervals import Intervals
from kernelwatch.site.marks import Marks
from kernelwatch.site.packing import rounded, write_packed
from kernelwatch.site.parts import Parts
from kernelwatch.site.timelines import describe_commit
from kernelwatch.site.tracks import Tracks, by_result, cells
from kernelwatch.store.families import Family, families_of
from kernelwatch.store.history import Track

# The size that ranks a failure, or a rise from zero, above any other regression.
_HUGE = 1e6


class DataWriter:
    def __init__(self, folder: Path, timeline: Timeline, settings: Settings) -> None:
        self.findings, self.entries = Findings(timeline), entries_of(timeline)
        self._folder, self._settings = folder, settings
        self._timeline, self._history = timeline, timeline.history
        self._tracks, self._marks = Tracks(self._history), Marks(self._history)
        self._parts = Parts(folder / "parts")
        self._packer = EvidencePacker(self._tracks, self._parts, self._marks)
        self._changes = grouped(timeline.changes, lambda change: change.series)

    def write(self) -> list[Family]:
        """Returns the families, with the metrics that only the evidence held."""
        commits = self._write_evidence()
        self._tracks.share_failures()
        for index, values in enumerate(by_result(self._tracks.all)):
            data = {"values": values, "fromEvidence": self._tracks.from_evidence.pop(index, [])}
            self._write(f"commits/{index}", data)
        history = replace(self._history, tracks=tuple(self._tracks.all))
        families = [each.for_charts() for each in families_of(history)]
        self._write_catalogue(commits, families)
        self._write_findings(families)
        return families

    def _write(self, name: str, data: Any) -> None:
        write_packed(self._folder / f"{name}.js", data)

    def _write_evidence(self) -> list[dict[str, Any]]:
        """Makes the one pass over the result files, and returns their commits."""
        commits, intervals = [], Intervals(self._history, self._tracks)
        for index, values in enumerate(by_result(self._tracks.stored)):
            result = self._history.results[index]
            stored = self._history.open(result)
            sources = self._timeline.sources.ids.get(result.commit)
            packed = self._packer.pack(index, stored, values.tolist(), sources)
            self._write(f"evidence/{index}", {**packed, **intervals.of(stored)})
            self.findings.explain_at(index)
            commit = describe_commit(self._timeline, result.commit)
            commits.append({**commit, "hasEvidence": bool(packed["kinds"]), "sources": sources})
        self._parts.write()
        self._parts.write_digests()
        return commits

    def _write_catalogue(self, commits: list[dict[str, Any]], families: list[Family]) -> None:
        open_sizes: dict[Series, float] = {}
        for change in self._timeline.changes:
            if change.state == "open" and change.confirmed:
                size = max(change.size, open_sizes.get(change.series, 0))
                open_sizes[change.series] = min(size, _HUGE)
        catalogue = Catalogue(self._tracks, self._packer.timings, open_sizes, self._settings)
        for number, family in enumerate(families):
            latest = self._history.open(self._history.results[family.measured[-1]])
            catalogue.add(family, self._write_series(family), latest.evidence.records)
            cases = (self._tracks.cases[track.series.case].number for track in family.tracks)
            self._write(f"marks/{number}", self._marks.as_data(dict.fromkeys(cases)))
        shared = {
            "systems": self._parts.systems,
            "partStarts": self._parts.starts,
            "launchChanges": self._packer.launch_changes.pairs(),
        }
        self._write("catalogue", {"commits": commits, **shared, **catalogue.as_data()})

    def _write_series(self, family: Family) -> dict[Track, int]:
        """The providers of one shape and metric are drawn together, so they share a file."""
        groups = grouped(family.tracks, lambda t: (t.series.benchmark, t.series.case.shape))
        files = {}
        for group in groups.values():
            series = {self._tracks.number(track.series): self._series(track) for track in group}
            files.update(dict.fromkeys(group, number := next(iter(series))))
            self._write(f"series/{number}", series)
        return files

    def _series(self, track: Track) -> dict[str, Any]:
        changes = self._changes.get(track.series) or self._changes.get(track.series.judged_by, [])
        quartiles = np.empty((0, 2)) if track.quartiles is None else track.quartiles
        low, high = rounded(quartiles, STATISTIC_BITS).T
        return {
            "values": cells(track),
            "low": low,
            "high": high,
            "changes": list(map(self.findings.on_a_chart, changes)),
        }

    def _write_findings(self, families: list[Family]) -> None:
        """The Overview opens on what is open, so the rest has files of its own."""
        of_series = {track.series: family for family in families for track in family.tracks}
        by_commit = grouped(self.entries, lambda entry: entry.commit)
        files = {commit: number for number, commit in enumerate(by_commit)}
        for commit, entries in by_commit.items():
            self._write(f"findings/{files[commit]}", self.findings.on_a_page(entries, of_series))
        for name, is_open in (("open", True), ("closed", False)):
            listed = [
                {**self.findings.in_a_list(each, of_series), "file": files[each.commit]}
                for each in self.entries
                if (each.list in OPEN_LISTS) == is_open
            ]
            self._write(name, listed)
        self._write("search", [self.findings.for_a_search(e, of_series) for e in self.entries])
