"""Tells the browser which record lies behind each value, and notes what every benchmark ran on."""

import base64
import gzip
import json
import sys
from collections.abc import Sequence
from typing import Any

from kernelwatch.config.settings import Settings
from kernelwatch.judge.causes import setup_differences, system_differences
from kernelwatch.judge.thresholds import threshold_for
from kernelwatch.model.case import Series
from kernelwatch.model.record import Record, System, as_dict
from kernelwatch.store.history import History


class EvidencePacker:
    def __init__(self, history: History, series: Sequence[Series], settings: Settings) -> None:
        self._history, self._series, self._settings = history, series, settings
        self._systems: list[dict[str, System]] = [{} for _ in history.results]
        self._distinct: list[System] = []

    def pack(self, index: int) -> tuple[str | None, dict[int, tuple[float, float]]]:
        """A result's evidence in gzip and base64, and asv's intervals for values without any."""
        stored = self._history.open(self._history.results[index])
        records: dict[int, tuple[int, Record]] = {}  # by identity: a case's series share theirs
        behind: list[object] = []
        intervals: dict[int, tuple[float, float]] = {}
        has_evidence = bool(stored.evidence.records)
        for position, series in enumerate(self._series):
            point = stored.point(series)
            if point.record is None:
                intervals |= {position: point.interval} if point.interval else {}
                behind.append(None)
                continue
            number, _ = records.setdefault(id(point.record), (len(records), point.record))
            threshold = threshold_for(series, point.record, self._settings)
            behind.append((number, threshold, point.interval))
        for _, record in records.values():
            self._systems[index][sys.intern(record.benchmark)] = self._shared(record.system)
        if not has_evidence:
            return None, intervals
        packed = {"records": [record for _, record in records.values()], "behind": behind}
        text = json.dumps(packed, default=as_dict, separators=(",", ":"), check_circular=False)
        return base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode(), intervals

    def marks(self, benchmark: str, measured: Sequence[int]) -> list[dict[str, Any]]:
        """Where the GPU, driver or libraries differ from the result before. Follows `pack`."""
        marks = []
        last_system, last_setup = None, None
        for index in measured:
            system, setup = self._systems[index].get(benchmark), self._history.results[index].setup
            differences: list[str] = []
            if system and last_system:
                if system is not last_system:
                    differences = system_differences(last_system, system)
            elif last_setup and setup != last_setup:
                differences = setup_differences(last_setup, setup)
            if differences:
                marks.append({"at": index, "differences": differences})
            last_system, last_setup = system or last_system, setup
        return marks

    def _shared(self, system: System) -> System:
        """One object for equal systems, which saves memory and makes them quick to compare."""
        if system not in self._distinct:
            self._distinct.append(system)
        return self._distinct[self._distinct.index(system)]
