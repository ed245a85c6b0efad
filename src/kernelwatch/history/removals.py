"""Tells whether a case has left a branch's suite.

It has once a later commit edits the suite and has a result from a suite without the case. A run
with `--bench`, or without the full sweep that last measured the case, removes nothing.
"""

import itertools
from collections.abc import Callable

from kernelwatch.model.case import Series
from kernelwatch.store.history import History


class Removals:
    def __init__(self, history: History, is_suite_edited: Callable[[str, str], bool]) -> None:
        """`is_suite_edited` is asked about two commits."""
        self._history, self._is_suite_edited = history, is_suite_edited
        self._tracks = {track.series: track for track in history.tracks}
        self._has_list = any(series.benchmark.entry for series in self._tracks)

    def has(self, series: Series) -> bool:
        """benchmarks.json alone cannot tell, since a run on any branch writes it."""
        results, benchmark, params = self._history.results, series.benchmark, series.case.params
        at = int(self._tracks[series].present.nonzero()[0][-1])
        is_unlisted = self._has_list and not benchmark.entry
        if not results[-1].notes:
            # It is all there is for the results of stock asv and of earlier releases.
            is_dropped = params not in itertools.product(*benchmark.params)
            return is_unlisted or (self._has_list and is_dropped and at < len(results) - 1)
        for later in reversed(results[at + 1 :]):
            if results[at].notes.get("full_sweep") and not later.notes.get("full_sweep"):
                continue
            rows = self._history.open(later).file.versions.get(series.case.benchmark.name, ())
            if rows or is_unlisted or later.notes.get("whole_suite"):
                is_absent = all(params not in row.cases for row in rows)
                return is_absent and self._is_suite_edited(results[at].commit, later.commit)
        return False
