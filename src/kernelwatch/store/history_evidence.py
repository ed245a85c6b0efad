"""Looks up the evidence behind single points of a history, reading only what it needs."""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import get_args

from kernelwatch.store.evidence import Record, Status, evidence_path
from kernelwatch.store.history import CaseHistory
from kernelwatch.store.result_file import Run


class EvidenceLookup:
    def __init__(self) -> None:
        self.problems: dict[Path, str] = {}
        """The first fault in each file."""
        self._lines = lru_cache(maxsize=32)(self._read)
        self._parsed = lru_cache(maxsize=8)(lambda path: self._parse(path, "{", []))

    def record(self, series: CaseHistory, run: Run) -> Record | None:
        """The case's latest full run, which is the one behind the stored value."""
        path, key = evidence_path(run.path), (series.benchmark.method, series.params)
        name, *params = map(json.dumps, (key[0], *key[1]))
        # Parsing every line would cost more than all the rest of the command.
        records = self._parse(path, name, params)
        matches = [record for record in reversed(records) if record.key == key]
        # A quick or skipped run leaves the earlier number in place.
        return min(
            matches,
            key=lambda r: (r.version != series.version, r.status == "skipped", r.quick),
            default=None,
        )

    def records(self, run: Run) -> list[Record]:
        return self._parsed(evidence_path(run.path))

    def hardware_changed(self, series: CaseHistory, before: Run, after: Run) -> bool:
        """By the evidence, or by what asv noted about the machine."""
        old, new = self.record(series, before), self.record(series, after)
        if old and new and _hardware(old) != _hardware(new):
            return True
        shared = before.setup.keys() & after.setup.keys()
        return any(before.setup[key] != after.setup[key] for key in shared & {"gpu", "cpu"})

    def _parse(self, path: Path, name: str, params: list[str]) -> list[Record]:
        """The lines that mention all of these."""
        records = []
        for number, line in enumerate(self._lines(path), 1):
            mentions_case = name in line and all(param in line for param in params)
            if mentions_case or (line and not line.endswith("}")):
                try:
                    records.append(sound_record(line))
                except ValueError as error:
                    self.problems.setdefault(path, f"{path}, line {number}: {error}; passed over")
        return records

    def _read(self, path: Path) -> list[str]:
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            return []
        except OSError as error:
            self.problems[path] = f"{path}: {error.strerror}; passed over"
            return []
        return [line.strip() for line in text.split("\n")]


def sound_record(line: str) -> Record:
    """Raises ValueError also where the line is JSON, but a field holds the wrong kind of thing."""
    record = Record.from_json(line)
    system, launches, states = record.system, record.launches or (), record.gpu_states
    try:
        texts = [record.benchmark, record.run, *record.params, record.reason or ""]
        texts += [system.cpu, system.gpu or "", *system.libraries.values()]
        texts += [launch.name for launch in launches]
        texts += [reason for state in states for reason in state.throttle_reasons]
        numbers = [record.started_at, record.bytes_moved or 0, record.flops or 0]
        numbers += [number for values in record.values.values() for number in values]
        numbers += [size for launch in launches for size in (*launch.grid, *launch.block)]
        numbers += [record.tokens_per_step or 0, record.ranks.world_size if record.ranks else 0]
        numbers += [state.sm_clock_mhz or 0 for state in states]
        is_sound = all(isinstance(text, str) for text in texts) and all(map(math.isfinite, numbers))
    except (TypeError, AttributeError, OverflowError):
        is_sound = False
    if not (is_sound and isinstance(record.params, tuple) and record.status in get_args(Status)):
        raise ValueError("a field has an impossible value")
    return record


def _hardware(record: Record) -> tuple[str | None, ...]:
    return record.system.gpu, record.system.gpu_uuid, record.system.cpu
