"""Finds the commits at which a case that used to run began to fail."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from kernelwatch.history.change import Change
from kernelwatch.history.provenance import Provenance
from kernelwatch.history.sources import Sources
from kernelwatch.history.steps.detector import ChangePoint, Step
from kernelwatch.store.history import History, Track

_Episode = tuple[int, int, int | None, int]


def find_failures(history: History, sources: Sources) -> Iterator[Change]:
    found = [
        (after, track, before, end, count)
        for whole in history.tracks
        if whole.series.metric == "value" and whole.series.can_regress
        if any(each.failed.any() for each in (whole, *whole.others))
        for track, (before, after, end, count) in _of_all_versions(whole)
    ]
    # In order of result, so that each file is read once.
    for after, track, before, end, count in sorted(found, key=lambda each: each[0]):
        provenance = Provenance(history, track, sources)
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
            versions=(track.versions[after],),
            kind="failure",
            excuse="unchanged" if difference.is_nothing else None,
            sources_differ=difference.sources,
            fixed_at=None if end is None else history.results[end],
        )


def _of_all_versions(whole: Track) -> Iterable[tuple[Track, _Episode]]:
    """A version that fails from its first result counts only if the one before it has ended."""
    versions, layers = whole.versions.copy(), [(t, t.present) for t in (whole, *whole.others)]
    for before, at in pairwise(np.flatnonzero(whole.present)):
        if any(present[at] and t.versions[at] == versions[before] for t, present in layers):
            versions[at] = versions[before]
    track = whole.along(versions)
    found = {(each[1], versions[each[1]]): (track, each) for each in _episodes(track)}
    for own in whole.by_version() if whole.others else ():
        # A later version may show that the case runs again.
        last, version = np.flatnonzero(own.present)[-1], own.versions[0]
        track = whole.along(np.where(np.arange(len(versions)) <= last, own.versions, versions))
        found |= {(each[1], version): (track, each) for each in _episodes(track) if each[1] <= last}
    return found.values()


def _episodes(track: Track) -> Iterator[_Episode]:
    """Yields the last value's index, the first failure's, the next value's, and the failures."""
    tried = np.flatnonzero(track.present)
    failed = track.failed[tried]
    values = np.flatnonzero(~failed)
    for start in (np.flatnonzero(failed[1:] & ~failed[:-1]) + 1).tolist():
        following = np.searchsorted(values, start)
        end = int(values[following]) if following < len(values) else len(tried)
        recovery = int(tried[end]) if end < len(tried) else None
        yield int(tried[start - 1]), int(tried[start]), recovery, end - start
