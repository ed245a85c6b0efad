"""Finds the version that continues results which were stored before constants were hashed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from kernelwatch.model.versions import without_constants
from kernelwatch.store.result_file import Row

_MOST_DISAGREEMENT = math.log(1.1)


class Lineage:
    def __init__(self) -> None:
        self._first_run: dict[str | None, float] = {}
        self._disagreements: defaultdict[str | None, list[float]] = defaultdict(list)

    def add(self, rows: Sequence[Row]) -> None:
        """`rows` are the versions of one benchmark in one result."""
        for row in rows:
            if (earlier := without_constants(row.version)) == row.version:
                continue
            first = self._first_run.get(row.version, math.inf)
            self._first_run[row.version] = min(first, row.started_at)
            # An earlier version stays in front only of a quick or unfinished measurement.
            for old in (each for each in rows[1:] if each.version == earlier):
                values = dict(zip(old.cases, old.values, strict=True))
                pairs = zip(map(values.get, row.cases), row.values, strict=True)
                ratios = (now / was for was, now in pairs if was and now)
                self._disagreements[row.version] += (abs(math.log(r)) for r in ratios if r > 0)

    def heirs(self) -> dict[str | None, str | None]:
        """The first to be run is the heir, unless a commit that has both shows that they differ."""
        return {
            without_constants(version): version
            for version in sorted(self._first_run, key=lambda v: (self._first_run[v], v))[::-1]
            if statistics.median(self._disagreements[version] or [0]) < _MOST_DISAGREEMENT
        }
