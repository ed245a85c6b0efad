"""Packs the records behind one result's values. static/records.js unpacks them."""

import math
import operator
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwatch.model.case import Benchmark
from kernelwatch.model.record import CaseKey, Record
from kernelwatch.model.renames import Renames
from kernelwatch.site.marks import Marks
from kernelwatch.site.packing import rounded
from kernelwatch.site.parts import Parts
from kernelwatch.site.tracks import NumberedCase, Tracks
from kernelwatch.store.stored_result import StoredResult

# What many records of a result have in common.
_FACTS = (
    *("status", "reason", "quick", "method", "timer_revision", "cache", "load", "bound"),
    *("ranks", "no_signature", "gpu_states"),
)
_facts_of = operator.attrgetter(*_FACTS)
# Enough for the four digits that a page shows, and for the five that asv keeps of its statistics.
_SHOWN_BITS, STATISTIC_BITS = 14, 18
# Processes that differ are kept to one part in two million, far below any noise between them.
_NOISY_BITS = 20
_NEVER_JUDGED = "limit_time"


class EvidencePacker:
    """Takes the results in their order, and tells `tracks` and `marks` what it finds."""

    def __init__(self, tracks: Tracks, parts: Parts, marks: Marks, renames: Renames) -> None:
        self._tracks, self._parts, self._marks, self._renames = tracks, parts, marks, renames
        self.timings: dict[tuple[Benchmark, str], Record] = {}
        """A record for each way that a benchmark was timed, on which its threshold depends."""

    def pack(self, index: int, stored: StoredResult, cells: Sequence[float]) -> dict[str, Any]:
        """`cells` has the result's value of each stored track."""
        table, exceptions = _Table(self._parts), dict[int, int | None]()
        repeated = self._repeated(stored.evidence.records)
        for case in self._tracks.cases.values():
            numbers = [each for each in case.tracks.values() if each < len(cells)]
            present = [each for each in numbers if not math.isnan(cells[each])]
            record = self._behind((present or numbers)[0], stored)
            if record is not None:
                part, system = self._add(table, case, record)
            if record is not None and present:
                self._marks.with_record(case.number, index, record, part, system)
                self._tracks.complete(case, index, record, cells)
            elif present:
                self._marks.without_record(case.number, index)
            # Only a case that ran twice can have its metrics from different runs.
            for number in present[1:] if repeated and case.case.key in repeated else ():
                if (other := self._behind(number, stored)) != record:
                    exceptions[number] = len(table) if other else None
                    if other:
                        self._add(table, case, other, is_usual=False)
        return {**table.as_data(), "exceptions": exceptions}

    def _behind(self, track: int, stored: StoredResult) -> Record | None:
        if not stored.evidence.records:
            return None
        return stored.point(self._tracks.stored[track].series).record

    def _add(
        self, table: "_Table", case: NumberedCase, record: Record, is_usual: bool = True
    ) -> tuple[int, int]:
        self.timings[case.case.benchmark, f"{record.method or ''}/{record.bound or ''}"] = record
        return table.add(case.number if is_usual else -1, record)

    def _repeated(self, records: Sequence[Record]) -> set[CaseKey]:
        runs = Counter((self._renames.current(each.benchmark), each.params) for each in records)
        return {key for key, count in runs.items() if count > 1}


class _Table:
    """Records, column by column."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._numbers: dict[str, list[Any]] = {"exact": [], "noisy": [], "shown": []}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, case: int, record: Record) -> tuple[int, int]:
        """Returns the numbers of its part and its system."""
        part, system = self._parts.number(record), self._parts.system(record.system)
        layout = []
        for metric, values in record.values.items():
            if metric == _NEVER_JUDGED and values:
                store, values = "shown", [statistics.median(values)]
            else:
                # An exact value may lie on the very threshold.
                store = "exact" if len(set(values)) < 2 else "noisy"
            self._numbers[store] += values
            layout.append((metric, store, len(values)))
        kind = self._kinds.setdefault((system, tuple(layout), _facts_of(record)), len(self._kinds))
        times = [each.seconds for each in record.launches or ()]
        times = times if any(times) else []
        self._numbers["shown"] += times
        signature, started = self._parts.signature(record), record.started_at // 1
        self._rows.append((case, kind, part, signature, record.calls or 0, started, len(times)))
        return part, system

    def as_data(self) -> dict[str, Any]:
        names = "case", "kind", "part", "signature", "calls", "started_at", "launchCount"
        columns = np.array(self._rows, float).reshape(-1, len(names)).T
        return {
            "kinds": [
                {"system": system, "layout": layout, **dict(zip(_FACTS, facts, strict=True))}
                for system, layout, facts in self._kinds
            ],
            # Most columns count up, so their differences compress better.
            "steps": dict(zip(names, np.diff(columns, prepend=0), strict=True)),
            "exact": np.array(self._numbers["exact"], float),
            "noisy": rounded(self._numbers["noisy"], _NOISY_BITS),
            "shown": rounded(self._numbers["shown"], _SHOWN_BITS),
        }
