"""Keeps one run's results, evidence and unfinished note on disk.

Each measurement is appended to the evidence at once. The result file can only be rewritten
whole, so that waits until as many bytes of evidence have come as the file has. Saving then costs
in proportion to the suite, and the next run brings a result that a kill left behind up to date.
"""

import functools
import math
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv_runner.statistics import compute_stats

from kernelwatch.errors import UsageError
from kernelwatch.model.case import Benchmark, Series, all_series
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import CaseKey, Params, Point, Record, System
from kernelwatch.model.versions import may_be_same
from kernelwatch.store.evidence import Evidence, evidence_path, rewrite_run
from kernelwatch.store.files import (
    Warn,
    append_line,
    folder_lock,
    read_if_present,
    write_atomically,
)
from kernelwatch.store.merge_rows import Candidate, merge_versions
from kernelwatch.store.result_file import FORMAT, OtherFormat, ResultFile, Row
from kernelwatch.store.stored_result import StoredResult
from kernelwatch.store.unfinished import Unfinished, read_unfinished, write_unfinished


class Recorder:
    def __init__(
        self,
        path: Path,
        suite: Mapping[str, Benchmark],
        selected: Mapping[CaseKey, Sequence[Series]],
        warn: Warn,
    ) -> None:
        """`selected` gives the series that each case's measurement fills."""
        # asv may change these two between interleaved rounds.
        self.header: Mapping[str, Any] = {}
        self.keep_samples = False
        self.notes: dict[str, Any] = {}
        self.facts: defaultdict[str, dict[str, Any]] = defaultdict(dict)  # such as "duration"
        self._path, self._suite, self._selected, self._warn = path, suite, selected, warn
        self._warn_of_result = functools.cache(lambda text: warn(f"{path.name}: {text}"))
        self._points: defaultdict[str, dict[Params, Point]] = defaultdict(dict)
        self._records: dict[CaseKey, Record] = {}
        self._earlier_samples: dict[Series, list[float]] = {}
        self._note = Unfinished()
        self._unsaved_bytes = 0
        self._content: bytes | None = None  # of the result file, when it was last read or written
        with folder_lock(path.parent):
            self._load(read_if_present(path))

    def begin(self, run: str, system: System, quick: bool, append_samples: bool) -> list[Record]:
        """Notes the cases that are owed. Returns an interrupted run's records, to go on from."""
        earlier = self._stored.note or Unfinished()
        existing = list(all_series(self._suite.values())) if earlier.cases else []
        interrupted = {r.key: r for r in self._stored.evidence.records if r.run == earlier.run}
        self._recover([each for each in existing if each.case.key in earlier.cases], interrupted)
        resumed = [
            record
            for key, record in interrupted.items()
            if key in self._selected
            and (record.status, quick) == ("ok", False)
            and replace(record.system, libraries=system.libraries) == system
            and record.system.libraries.items() <= system.libraries.items()
            and record.version == self._suite[record.benchmark].version
        ]
        self._records = interrupted if resumed else {}
        stored = {s: self._point(s) for each in self._selected.values() for s in each}
        current = {s: p for s, p in stored.items() if may_be_same(p.version, s.benchmark.version)}
        if append_samples:
            own = (s for s, point in stored.items() if point.version == s.benchmark.version)
            self._earlier_samples = {series: stored[series].samples or [] for series in own}
        # A quick number fills a gap, but the next full run measures that case again.
        done = {s.case.key for s, point in current.items() if quick and point.status == "ok"}
        owed = earlier.cases & {each.case.key for each in existing} | self._selected.keys() - done
        self._note = Unfinished(earlier.run if resumed or quick else run, frozenset(owed))
        write_unfinished(self._path, self._note)
        for record in resumed:
            self._records[record.key] = replace(record, rounds=self._suite[record.benchmark].rounds)
            self._take(self._records[record.key], self._selected[record.key])
        return resumed

    def add(self, record: Record) -> None:
        record = replace(record, rounds=self._suite[record.benchmark].rounds)
        # Evidence first: a result never lacks the evidence for it.
        append_line(evidence_path(self._path), line := record.to_json())
        self._records[record.key] = record
        self._take(record, self._selected[record.key])
        self._unsaved_bytes += len(line)
        if self._unsaved_bytes >= len(self._content or b""):
            self.save()

    def amend(self, record: Record, is_done: bool = False) -> None:
        """Replaces a record by one with the same values. The end of the round writes it.

        `is_done` if the case gets no further process, whatever its benchmark's rounds.
        """
        rounds = record.processes if is_done else self._suite[record.benchmark].rounds
        self._records[record.key] = replace(record, rounds=rounds)
        if is_done:
            self._take(self._records[record.key], self._selected[record.key])

    def save(self) -> None:
        with folder_lock(self._path.parent):
            if (content := read_if_present(self._path)) != self._content:
                self._load(content)
            stored, versions = self._stored.file, dict(self._stored.file.versions)
            for name, points in self._points.items():
                benchmark = self._suite[name]
                started = max(point.record.started_at for point in points.values() if point.record)
                facts = {"version": benchmark.version, "started_at": round(1000 * started)}
                new = Candidate(Row.of(benchmark.params, points, facts | self.facts[name]), points)
                old = self._candidates(name)
                versions[name] = merge_versions(old, [new], self._warn_of_result, new_is_later=True)
            # A run that adds nothing leaves no trace in the header either.
            if versions != stored.versions:
                stored = ResultFile({**stored.header, **self.header}, versions, stored.notes)
                content = replace(stored, notes={**stored.notes, **self.notes}).encoded()
            else:
                content = self._loaded
            if content is not None and content != self._content:
                write_atomically(self._path, content)
                self._content = content
        self._unsaved_bytes = 0

    def end_round(self) -> None:
        """Leaves one line for each case."""
        self.save()
        self._rewrite_evidence(packed=False)

    def finish(self) -> None:
        self.save()
        owed = self._note.cases - {key for key in self._selected if self._records[key].is_whole}
        self._rewrite_evidence(packed=True)
        write_unfinished(self._path, replace(self._note, cases=frozenset(owed)))

    def _point(self, series: Series) -> Point:
        return self._stored.point(series, series.benchmark.version)

    def _rewrite_evidence(self, packed: bool) -> None:
        if records := list(self._records.values()):
            rewrite_run(evidence_path(self._path), records[0].run, records, packed)

    def _recover(self, owed: Sequence[Series], records: Mapping[CaseKey, Record]) -> None:
        """Stores what a killed run measured after it last saved."""
        for series in owed:
            record, stored = records.get(series.case.key), self._point(series)
            if record and record.rounds and record.version == series.benchmark.version:
                is_later = stored.record is None or stored.record.started_at <= record.started_at
                if is_later and stored.record != record and not stored.samples:
                    self._take(record, [series])
        if self._points:
            self.save()
            self._points.clear()
            self._load(self._content)

    def _take(self, record: Record, series: Sequence[Series]) -> None:
        for each in series:
            value, stats, samples = math.nan, {}, process_values(record, each.metric)
            if samples:
                samples = self._earlier_samples.get(each, []) + samples
                value, stats = compute_stats(samples, record.calls or 1)
            self._points[each.benchmark.name][record.params] = Point(
                None if record.status == "failed" else value,
                # As asv rounds them.
                {name: float(f"{n:.4e}") if type(n) is float else n for name, n in stats.items()},
                samples if samples and self.keep_samples else None,
                record.version,
                record,
                record.is_whole,
            )

    def _load(self, content: bytes | None) -> None:
        """Takes `content` as what the result held before this run's points."""
        file = ResultFile({"version": FORMAT})
        try:
            file = file if content is None else ResultFile.parse(content)
        except OtherFormat as error:
            raise UsageError(
                f"{self._path} {error}: it needs a newer asv or kernelwatch"
            ) from error
        except ValueError as error:
            aside = self._path.rename(self._path.with_suffix(f".damaged-{uuid.uuid4().hex[:8]}"))
            self._warn(f"{self._path} is damaged ({error}); kept as {aside.name}")
            content = None
        if file.header["version"] != FORMAT:
            raise UsageError(f"{self._path} is in an old format: run `asv update`")
        evidence = Evidence.beside(self._path, self._warn)
        self._stored = StoredResult(file, evidence, read_unfinished(self._path), self._suite)
        self._content = self._loaded = content
        self._candidates = functools.cache(self._stored.candidates)
