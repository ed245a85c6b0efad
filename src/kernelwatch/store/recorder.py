"""Keeps one run's results, evidence and unfinished note on disk, case by case."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from asv import util

from kernelwatch.model.metrics import process_values
from kernelwatch.plugin.discovery import Entry, Selected
from kernelwatch.plugin.results import MergingResults, Update
from kernelwatch.store.evidence import (
    CaseKey,
    Record,
    System,
    evidence_path,
    read_evidence,
    write_run,
)
from kernelwatch.store.unfinished import Unfinished, read_unfinished, write_unfinished


class Recorder:
    def __init__(
        self,
        results: MergingResults,
        selected: Mapping[CaseKey, Selected],
        quick: bool,
        append_samples: bool,
    ) -> None:
        # asv brings a new one, and may want samples kept, for each interleaved round.
        self.results = results
        self.keep_samples = False
        self._selected, self._quick = selected, quick
        self._lines: dict[CaseKey, str] = {}
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._note = Unfinished("", frozenset())
        self._earlier_samples = {
            (entry["name"], params): results.stored(entry, params, "_samples") or []
            for (_, params), each in selected.items()
            for entry in each.entries
            if append_samples
        }

    def begin(self, run: str, system: System, suite: Mapping[str, Entry]) -> list[Record]:
        """Notes the cases that are owed. Returns an interrupted run's records, to go on from."""
        if self.results.results_dir is None:
            return []
        earlier = read_unfinished(self.results.path) or self._note
        existing = {(n, p) for n in suite for p in itertools.product(*suite[n]["params"])}
        resumed = [] if self._quick else self._resumable(earlier.run, system)
        # A quick number fills a gap without closing it.
        owed = {key for key in self._selected if not (self._quick and self._has_number(key))}
        self._note = Unfinished(
            earlier.run if resumed or self._quick else run, earlier.cases & existing | owed
        )
        write_unfinished(self.results.path, self._note)
        for record in resumed:
            self._update(record)
        return resumed

    def add(self, record: Record, seconds: float) -> None:
        self._seconds[record.benchmark] += seconds
        self._update(record)
        if self.results.results_dir is not None:
            # Evidence first: a result never lacks the evidence for it.
            self._lines[record.key] = record.to_json()
            write_run(evidence_path(self.results.path), record.run, self._lines.values())
            self.results.save(self.results.results_dir)

    def finish(self) -> None:
        if self.results.results_dir is not None and not self._quick:
            self.results.save(self.results.results_dir)
            still_owed = self._note.cases - self._selected.keys()
            write_unfinished(self.results.path, Unfinished(self._note.run, frozenset(still_owed)))

    def _resumable(self, run: str, system: System) -> list[Record]:
        records = [r for r in read_evidence(evidence_path(self.results.path))[0] if r.run == run]
        resumed = [
            record
            for record in records
            if record.key in self._selected
            and (record.status, record.system) == ("ok", system)
            and record.version == self._selected[record.key].case.version
        ]
        if resumed:
            self._lines = {record.key: record.to_json() for record in records}
        return resumed

    def _has_number(self, key: CaseKey) -> bool:
        entries = self._selected[key].entries
        return not all(util.is_na(self.results.stored(e, key[1], "_results")) for e in entries)

    def _update(self, record: Record) -> None:
        selected = self._selected[record.key]
        is_whole = len(process_values(record, "value")) >= selected.case.rounds
        for entry in selected.entries:
            samples = process_values(record, entry.get("metric", "value"))
            if samples:
                samples = self._earlier_samples.get((entry["name"], record.params), []) + samples
            update = Update(
                entry,
                record.params,
                samples=None if record.status == "failed" else samples,
                started_at=record.started_at,
                calls=record.calls or 1,
                duration=None if "metric" in entry else self._seconds[record.benchmark],
                keep_samples=self.keep_samples,
                # So is a skip: a peer that is absent today says nothing against its old number.
                tentative=self._quick or not (is_whole or record.status == "failed"),
            )
            self.results.update_case(update)
