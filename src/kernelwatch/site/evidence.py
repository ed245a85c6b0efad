"""Packs each run's evidence for the browser, and notes what every benchmark ran on."""

import base64
import gzip
import re
from collections.abc import Sequence
from typing import Any

from kernelwatch.judge.causes import setup_differences, system_differences
from kernelwatch.store.evidence import System, evidence_path
from kernelwatch.store.history_evidence import sound_record
from kernelwatch.store.result_file import Run

# A long history has too many lines to parse them all, and one line per run tells its system.
_IDENTITY = re.compile(r'"benchmark":\s*"([^"\\]*)".*?"run":\s*"([^"\\]*)"')


class EvidenceScan:
    def __init__(self, runs: Sequence[Run], problems: list[str]) -> None:
        self._runs = runs
        self._problems = problems
        self._systems: list[dict[str, System]] = [{} for _ in runs]
        self._distinct: list[System] = []

    def pack(self, index: int) -> str | None:
        """The run's evidence file in gzip and base64, or None if it has none."""
        path = evidence_path(self._runs[index].path)
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            return None
        except OSError as error:
            self._problems.append(f"{path}: {error.strerror}; passed over")
            return None
        by_run: dict[str, System] = {}
        faults = []
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            found = _IDENTITY.search(line)
            if found and found[2] in by_run and line.endswith("}}"):
                self._systems[index][found[1]] = by_run[found[2]]
            elif line:
                try:
                    record = sound_record(line)
                except ValueError as error:
                    faults.append(f"{path}, line {number}: {error}; passed over")
                    continue
                by_run[record.run] = self._shared(record.system)
                self._systems[index][record.benchmark] = by_run[record.run]
        self._problems += faults[:1]
        return base64.b64encode(gzip.compress(text.encode(), 3, mtime=0)).decode()

    def marks(self, method: str, measured: Sequence[int]) -> list[dict[str, Any]]:
        """Where the GPU, driver or libraries differ from the run before. Follows `pack`."""
        marks = []
        last_system, last_setup = None, None
        for index in measured:
            system, setup = self._systems[index].get(method), self._runs[index].setup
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
        """One object for equal systems, which makes them quick to compare."""
        if system not in self._distinct:
            self._distinct.append(system)
        return self._distinct[self._distinct.index(system)]
