"""Packs the records behind one result's values. static/records.js unpacks them."""

import math
import operator
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from kernelwatch.model.record import GpuState, Record
from kernelwatch.site.marks import Marks
from kernelwatch.site.packing import rounded
from kernelwatch.site.parts import LaunchChanges, Parts
from kernelwatch.site.tracks import NumberedCase, Tracks
from kernelwatch.store.record_index import case_records
from kernelwatch.store.stored_result import StoredResult

# What many records of a result have in common.
_FACTS = (
    *("status", "reason", "quick", "method", "timer_revision", "cache", "load", "bound"),
    *("ranks", "no_signature", "overwrites", "restored"),
)
_facts_of = operator.attrgetter(*_FACTS)
_state_of = operator.attrgetter(*(each.name for each in fields(GpuState)))
# Enough for the four digits that a page shows, and for the five that asv keeps of its statistics.
_SHOWN_BITS, STATISTIC_BITS = 14, 18
# Processes that differ are kept to one part in two million, far below any noise between them.
_NOISY_BITS = 20
_NEVER_JUDGED = "limit_time"


class EvidencePacker:
    """Takes the results in their order, and tells `tracks` and `marks` what it finds."""

    def __init__(self, tracks: Tracks, parts: Parts, marks: Marks) -> None:
        self._tracks, self._parts, self._marks = tracks, parts, marks
        self._cases = [
            (each, each.case.key, [*each.tracks.values()]) for each in tracks.cases.values()
        ]
        # A record for each benchmark and each "method/bound", on which a threshold depends.
        self.timings: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self.launch_changes = LaunchChanges()

    def pack(
        self, index: int, stored: StoredResult, cells: Sequence[float], sources: int | None
    ) -> dict[str, Any]:
        """`cells` has the result's value of each stored track, and `sources` its commit's id."""
        table, exceptions = _Table(sources), dict[int, int | None]()
        records = dict(case_records(stored))
        for case, key, numbers in self._cases:
            present = [each for each in numbers if not math.isnan(cells[each])]
            record, seconds, is_only = records.get(key) or (None, None, False)
            if present and (present[0] != case.tracks.get("value")):
                # The run stored only series that are derived from the case's own.
                record, seconds = self._behind(present[0], stored), None
            if record is not None:
                part, system = self._add(table, case, case.number, record, seconds)
            if record is not None and present:
                self._marks.with_record(case.number, index, record, part, system)
                self._tracks.complete(case, index, record, cells)
            elif present:
                self._marks.without_record(case.number, index)
            # Only a case that ran twice can have its metrics from different runs.
            for number in () if is_only else present[1:]:
                if (other := self._behind(number, stored)) != record:
                    exceptions[number] = len(table) if other else None
                    if other:
                        self._add(table, case, -1, other, None)
        return {**table.as_data(), "exceptions": exceptions}

    def _behind(self, track: int, stored: StoredResult) -> Record | None:
        if not stored.evidence.records:
            return None
        return stored.point(self._tracks.stored[track].series).record

    def _add(
        self,
        table: "_Table",
        case: NumberedCase,
        owner: int,
        record: Record,
        seconds: Sequence[float | None] | None,
    ) -> tuple[int, int]:
        """Returns the numbers of its part and its system."""
        timing = f"{record.method or ''}/{record.bound or ''}"
        self.timings[case.case.benchmark.name][timing] = record
        part, system = self._parts.number(case.number, record), self._parts.system(record.system)
        if table.sources is not None:
            self.launch_changes.add(table.sources, case.number, part, record)
        seconds = seconds or [each.seconds for each in record.launches or ()]
        row = owner, part, self._parts.signature(record), self._parts.digest(record)
        table.add(row, system, record, seconds if any(seconds) else ())
        return part, system


class _Table:
    """One commit's records, column by column."""

    def __init__(self, sources: int | None) -> None:
        self.sources = sources
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._numbers: dict[str, list[Any]] = {"exact": [], "noisy": [], "shown": []}

    def __len__(self) -> int:
        return len(self._rows)

    def add(
        self, row: tuple[int, ...], system: int, record: Record, seconds: Sequence[float | None]
    ) -> None:
        layout = []
        for metric, values in record.values.items():
            if metric == _NEVER_JUDGED and values:
                store, values = "shown", [statistics.median(values)]
            else:
                # An exact value may lie on the very threshold.
                store = "exact" if len(set(values)) < 2 else "noisy"
            self._numbers[store] += values
            layout.append((metric, store, len(values)))
        self._numbers["shown"] += seconds
        # A page lists only the states that differ.
        states = frozenset(map(_state_of, record.gpu_states))
        facts = system, tuple(layout), states, _facts_of(record)
        kind = self._kinds.setdefault(facts, len(self._kinds))
        self._rows.append((*row, kind, record.calls or 0, record.started_at // 1, len(seconds)))

    def as_data(self) -> dict[str, Any]:
        names = "case", "part", "signature", "digest", "kind", "calls", "started_at", "launchCount"
        columns = np.array(self._rows, float).reshape(-1, len(names)).T
        return {
            "kinds": [
                {
                    "system": system,
                    "layout": layout,
                    "gpu_states": [GpuState(*each) for each in sorted(states, key=str)],
                    **dict(zip(_FACTS, facts, strict=True)),
                }
                for system, layout, states, facts in self._kinds
            ],
            # Most columns count up, so their differences compress better.
            "steps": dict(zip(names, np.diff(columns, prepend=0), strict=True)),
            "exact": np.array(self._numbers["exact"], float),
            "noisy": rounded(self._numbers["noisy"], _NOISY_BITS),
            "shown": rounded(self._numbers["shown"], _SHOWN_BITS),
        }
