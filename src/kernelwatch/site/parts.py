"""The bulky parts of records, which rarely change between commits and are written only once."""

import itertools
import operator
from collections import defaultdict
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from kernelwatch.compare.launches import launches_differ
from kernelwatch.model.digests import Digest
from kernelwatch.model.record import Launch, Record, System, as_dict
from kernelwatch.site.packing import write_packed

_LAUNCHES_PER_FILE = 400
_DIGESTS_PER_FILE = 500  # as in static/records.js
_BUT_ITS_TIME = operator.attrgetter(*(f.name for f in fields(Launch) if f.name != "seconds"))


class Parts:
    """Numbers each case's work, signature, launches and choices, each system and each digest."""

    def __init__(self, folder: Path) -> None:
        self.systems: list[System] = []
        self.starts = [0]  # the number of the first part in each file
        self._folder = folder
        self._numbers: dict[object, int] = {}
        self._latest: dict[int, tuple[object, int]] = {}
        self._signatures: dict[str | None, int] = {None: 0}
        self._digests: dict[Digest | None, int] = {None: 0}
        self._systems: dict[object, int] = {}
        self._unwritten: list[dict[str, Any]] = []
        self._weight = 0

    def number(self, case: int, record: Record) -> int:
        work = record.bytes_moved, record.flops, record.tokens_per_step
        # The reader mostly hands out the very launches of the commit before.
        key = record.signature, work, record.launches, record.choices
        if (latest := self._latest.get(case)) is None or latest[0] != key:
            latest = self._latest[case] = key, self._number(record, work)
        return latest[1]

    def _number(self, record: Record, work: tuple[float | None, ...]) -> int:
        launches = record.launches or ()
        choices = tuple((each.kernel, each.config) for each in record.choices or ())
        key = record.signature, work, choices, *map(_BUT_ITS_TIME, launches)
        if (number := self._numbers.get(key)) is None:
            if self._weight >= _LAUNCHES_PER_FILE:
                self.write()
                self.starts.append(len(self._numbers))
            number = self._numbers[key] = len(self._numbers)
            self._weight += 1 + len(launches)
            self._unwritten.append(
                {
                    "signature": record.signature,
                    "choices": choices,
                    "launches": [as_dict(replace(each, seconds=None)) for each in launches],
                    **dict(zip(("bytes_moved", "flops", "tokens_per_step"), work, strict=True)),
                }
            )
        return number

    def signature(self, record: Record) -> int:
        """Numbers the signature, which is enough to tell whether two are equal. Zero is unknown."""
        return self._signatures.setdefault(record.signature or None, len(self._signatures))

    def digest(self, record: Record) -> int:
        return self._digests.setdefault(record.digest, len(self._digests))

    def write_digests(self) -> None:
        digests = list(self._digests)
        for file, at in enumerate(range(0, len(digests), _DIGESTS_PER_FILE)):
            write_packed(self._folder / f"digests-{file}.js", digests[at : at + _DIGESTS_PER_FILE])

    def system(self, system: System) -> int:
        key = system.cpu, system.gpu, system.gpu_uuid, system.driver, *system.libraries.items()
        if (number := self._systems.get(key)) is None:
            number = self._systems[key] = len(self.systems)
            self.systems.append(system)
        return number

    def write(self) -> None:
        write_packed(self._folder / f"{len(self.starts) - 1}.js", self._unwritten)
        self._unwritten, self._weight = [], 0


class LaunchChanges:
    """Between commits with the same sources, only these let static/judge.js blame a commit."""

    def __init__(self) -> None:
        self._first_parts: defaultdict[int, dict[int, int]] = defaultdict(dict)
        # Few cases have more than one part for the same sources.
        self._several: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
        self._records: dict[int, Record] = {}

    def add(self, sources: int, case: int, part: int, record: Record) -> None:
        self._records.setdefault(part, record)
        if (first := self._first_parts[sources].setdefault(case, part)) != part:
            self._several[sources, case] |= {first, part}

    def pairs(self) -> list[tuple[int, int]]:
        """Lists the pairs of parts that differ where their signatures do not show it."""
        groups = set(map(frozenset, self._several.values()))
        pairs = (pair for group in groups for pair in itertools.permutations(group, 2))
        return sorted({pair for pair in pairs if self._differ_unseen(*pair)})

    def _differ_unseen(self, before: int, after: int) -> bool:
        old, new = self._records[before], self._records[after]
        is_seen = old.signature and new.signature and old.signature != new.signature
        return not is_seen and launches_differ(old, new)
