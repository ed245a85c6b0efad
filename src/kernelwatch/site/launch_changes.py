"""Where a case's launches differ between commits with the same sources.

Any other move between two such commits is no commit's doing, which static/judge.js must know.
"""

import itertools
from collections import defaultdict

from kernelwatch.compare.launches import launches_differ
from kernelwatch.model.record import Record


class LaunchChanges:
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
