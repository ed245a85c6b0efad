"""Looks up the evidence behind single points of a history, reading only what it needs."""

import json
from functools import lru_cache
from pathlib import Path

from kernelwatch.store.evidence import Record, evidence_path
from kernelwatch.store.history import Series
from kernelwatch.store.history_files import Run


class EvidenceLookup:
    def __init__(self) -> None:
        self.problems: dict[Path, str] = {}
        """The first fault in each file."""
        self._lines = lru_cache(maxsize=32)(self._read)

    def record(self, series: Series, run: Run) -> Record | None:
        """The case's latest full run, which is the one behind the stored value."""
        path, key = evidence_path(run.path), (series.benchmark.method, series.params)
        name, *params = map(json.dumps, (key[0], *key[1]))
        records = []
        for number, line in enumerate(self._lines(path), 1):
            # Parsing every line would cost more than all the rest of the command.
            mentions_case = name in line and all(param in line for param in params)
            if mentions_case or (line and not line.endswith("}")):
                try:
                    records.append(Record.from_json(line))
                except ValueError as error:
                    self.problems.setdefault(path, f"{path}, line {number}: {error}; passed over")
        matches = [record for record in reversed(records) if record.key == key]
        # A quick or skipped run leaves the earlier number in place.
        return min(
            matches,
            key=lambda r: (r.version != series.version, r.status == "skipped", r.quick),
            default=None,
        )

    def hardware_changed(self, series: Series, before: Run, after: Run) -> bool:
        """By the evidence, or by what asv noted about the machine."""
        old, new = self.record(series, before), self.record(series, after)
        if old and new and _hardware(old) != _hardware(new):
            return True
        shared = before.setup.keys() & after.setup.keys()
        return any(before.setup[key] != after.setup[key] for key in shared & {"gpu", "cpu"})

    def _read(self, path: Path) -> list[str]:
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except FileNotFoundError:
            return []
        except OSError as error:
            self.problems[path] = f"{path}: {error.strerror}; passed over"
            return []
        return [line.strip() for line in text.split("\n")]


def _hardware(record: Record) -> tuple[str | None, ...]:
    return record.system.gpu, record.system.gpu_uuid, record.system.cpu
