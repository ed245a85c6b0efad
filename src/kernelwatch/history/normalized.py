"""One version of a series, as if a single GPU had measured all of it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelwatch.history.background import Background
from kernelwatch.history.steps.cards import on_one_card
from kernelwatch.history.steps.noise import Floats, Indices
from kernelwatch.model.case import Series
from kernelwatch.store.history import Track


@dataclass(frozen=True, eq=False)
class Evened:
    track: Track
    values: Floats  # the track's, without the offsets between cards
    cards: Sequence[Hashable]  # the same where the offset is known
    threshold: float
    background: Background

    @classmethod
    def of(cls, track: Track, threshold: float, background: Background) -> "Evened":
        origins = background.origins
        cards = [each and (each.system.gpu_uuid, each.system.cpu) for each in origins]
        values, cards_now = on_one_card(
            track.values, cards, lambda *pair: bool(background.between(*pair).signature)
        )
        return cls(track, values, cards_now, threshold, background)

    @property
    def series(self) -> Series:
        return self.track.series

    @property
    def measured(self) -> Indices:
        return np.flatnonzero(np.isfinite(self.values))
