"""Finds the commits at which a case that used to run began to fail."""

import math
from collections.abc import Iterator

import numpy as np

from kernelwatch.history.change import Change
from kernelwatch.history.provenance import Provenance
from kernelwatch.history.sources import Sources
from kernelwatch.history.steps.detector import ChangePoint, Step
from kernelwatch.store.history import History, Track


def find_failures(history: History, sources: Sources) -> Iterator[Change]:
    found = [
        (after, track, before, end, count)
        for track in history.tracks
        if track.series.metric == "value" and track.series.can_regress and track.failed.any()
        for before, after, end, count in _episodes(track)
    ]
    # In order of result, so that each file is read once.
    for after, track, before, end, count in sorted(found, key=lambda each: each[0]):
        provenance = Provenance(history, track.series, sources)
        difference = provenance.between(before, after)
        confirmed = count > 1 or bool(difference.sources or difference.signature)
        if not confirmed and (record := provenance.point(after).record):
            confirmed = record.is_wrong
        last_value = float(track.values[before])
        step = Step((ChangePoint(before, after),), last_value, math.nan, 0.0, confirmed)
        around = history.results[before], history.results[after]
        yield Change(
            track,
            step,
            0.0,
            *around,
            around,
            kind="failure",
            excuse="unchanged" if difference.is_nothing else None,
            sources_differ=difference.sources,
            fixed_at=None if end is None else history.results[end],
        )


def _episodes(track: Track) -> Iterator[tuple[int, int, int | None, int]]:
    """Yields the last value's index, the first failure's, the next value's, and the failures."""
    tried = np.flatnonzero(track.present)
    failed = track.failed[tried]
    values = np.flatnonzero(~failed)
    for start in (np.flatnonzero(failed[1:] & ~failed[:-1]) + 1).tolist():
        following = np.searchsorted(values, start)
        end = int(values[following]) if following < len(values) else len(tried)
        recovery = int(tried[end]) if end < len(tried) else None
        yield int(tried[start - 1]), int(tried[start]), recovery, end - start
