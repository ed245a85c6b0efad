"""Where a series' results came from, and what they would be had one card measured them all."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelwatch.compare.agreement import Difference, difference_of
from kernelwatch.compare.launches import launches_differ
from kernelwatch.history.sources import Sources
from kernelwatch.history.steps.gpu_offsets import remove_gpu_offsets
from kernelwatch.history.steps.noise import Floats, Indices
from kernelwatch.model.case import Series
from kernelwatch.model.record import Origin, Point
from kernelwatch.store.history import History, Track


class Provenance:
    """The provenance of one series' results, which are named by their positions in the history."""

    def __init__(self, history: History, track: Track, sources: Sources) -> None:
        self._history, self._sources = history, sources
        self._series, self._versions = track.series, track.versions

    @cached_property
    def origins(self) -> Sequence[Origin | None]:
        return self._history.origins(self._series.case.key, self._versions)

    def point(self, index: int) -> Point:
        """This is slow, since it reads the result's evidence."""
        result = self._history.results[index]
        return self._history.point(self._series, result, self._versions[index])

    def between(self, before: int, after: int) -> Difference:
        old, new = (self._history.results[index] for index in (before, after))
        sources = self._sources.differ(old.commit, new.commit)
        found = difference_of(sources, self.origins[before], self.origins[after])
        # What asv noted is all there is to know about a result without evidence.
        noted = old.setup.keys() & new.setup.keys() & {"gpu", "cpu"}
        if any(old.setup[key] != new.setup[key] for key in noted):
            return replace(found, hardware=True)
        return found

    def inputs_changed(self, before: int, after: int) -> bool:
        """Inputs that are drawn without a seed differ every time, which says nothing."""
        hashes = [each and each.digest and each.digest.inputs for each in self.origins]
        old, new = hashes[before], hashes[after]
        return bool(old and new and old != new) and max(map(hashes.count, (old, new))) > 1

    def code_changed(self, before: int, after: int) -> bool | None:
        """Goes by the signatures, or else by the launches. Returns None if neither tells."""
        if (by_signature := self.between(before, after).signature) is not None:
            return by_signature
        if not (self.origins[before] and self.origins[after]):
            return None
        return launches_differ(self.point(before).record, self.point(after).record) or None


@dataclass(frozen=True, eq=False)
class NormalizedTrack:
    stored: Track
    values: Floats  # the stored ones, without the offsets between cards
    gpu_ids: Sequence[Hashable]  # cards whose offsets are known share one id
    threshold: float
    provenance: Provenance

    @classmethod
    def of(cls, track: Track, threshold: float, provenance: Provenance) -> "NormalizedTrack":
        origins = provenance.origins
        gpu_ids = [each and (each.system.gpu_uuid, each.system.cpu) for each in origins]
        values, normalized_ids = remove_gpu_offsets(
            track.values, gpu_ids, lambda *pair: bool(provenance.between(*pair).signature)
        )
        return cls(track, values, normalized_ids, threshold, provenance)

    @property
    def series(self) -> Series:
        return self.stored.series

    @property
    def measured(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.values))
