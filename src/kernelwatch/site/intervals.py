"""asv's intervals, which decide a comparison in which a result has no evidence."""

from collections.abc import Sequence

import numpy as np

from kernelwatch.model.record import CaseKey, Params
from kernelwatch.site.evidence import STATISTIC_BITS
from kernelwatch.site.packing import Numbers, rounded
from kernelwatch.site.tracks import Tracks
from kernelwatch.store.history import History
from kernelwatch.store.stored_result import StoredResult


class Intervals:
    """The intervals of the cases that have such a result. For the others, processes decide."""

    def __init__(self, history: History, tracks: Tracks) -> None:
        self._count = len(tracks.stored)
        self._numbers: dict[CaseKey, int] = {}
        for case in tracks.cases.values():
            own = {number: tracks.stored[number] for number in case.tracks.values()}
            is_bare = np.array([origin is None for origin in history.origins(case.case.key)])
            if any(np.isfinite(track.values[is_bare]).any() for track in own.values()):
                self._numbers |= {track.series.key: number for number, track in own.items()}
        self._benchmarks = {name for name, _ in self._numbers}
        self._places: dict[str, tuple[Sequence[Params], list[int]]] = {}

    def of(self, stored: StoredResult) -> dict[str, Numbers]:
        """Returns the intervals' ends, by track."""
        # The last place takes the cases that need none.
        ends = np.full((2, self._count + 1 if self._numbers else 1), np.nan)
        for name in self._benchmarks & stored.file.rows.keys():
            row = stored.file.rows[name]
            if self._places.get(name, (None,))[0] != row.cases:
                places = [self._numbers.get((name, case), -1) for case in row.cases]
                self._places[name] = row.cases, places
            found = np.array([row.numbers(f"stats_{each}") for each in ("ci_99_a", "ci_99_b")])
            # As in `Point.interval`, which would be too slow for every series.
            found[:, np.array(row.numbers("stats_repeat")) == 1] = np.nan
            ends[:, self._places[name][1]] = found
        low, high = rounded(ends[:, :-1], STATISTIC_BITS)
        return {"low": low, "high": high}
