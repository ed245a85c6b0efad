"""One version of a series, as if a single GPU had measured all of it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelwatch.history.provenance import Provenance
from kernelwatch.history.steps.gpu_offsets import remove_gpu_offsets
from kernelwatch.history.steps.noise import Floats, Indices
from kernelwatch.model.case import Series
from kernelwatch.store.history import Track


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
