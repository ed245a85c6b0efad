"""Picks a few peers as controls on the way, since only measuring shows which of them run here."""

from collections.abc import Sequence

from kernelwatch.model.case import Case
from kernelwatch.runner.samples import Samples

_CONTROLS = 4
_GOLDEN_RATIO = 0.618034


class Controls:
    def __init__(self, peers: Sequence[Case]) -> None:
        self._peers = peers
        self._offered: dict[Case, None] = {}

    def candidates(self, own: Sequence[Case], samples: Samples) -> list[Case]:
        """Returns the peers of the shapes that the first build runs, in the order to try them."""
        running = (c for c in own if samples.tally(samples.builds_of(c)[0], c).is_ok)
        shapes = {(case.benchmark, case.shape) for case in running}
        alike = [case for case in self._peers if (case.benchmark, case.shape) in shapes]
        # Spread over providers and sizes alike, which an even stride through a product is not.
        order = sorted(range(len(alike)), key=lambda index: index * _GOLDEN_RATIO % 1)
        return list(dict.fromkeys([*self.chosen(samples), *(alike[index] for index in order)]))

    def chosen(self, samples: Samples) -> list[Case]:
        return [c for c in self._offered if any(each.passed for each in samples.tallies(c))]

    def wants(self, case: Case, samples: Samples) -> bool:
        """A peer that fails is not tried again, since another can stand in."""
        tallies = samples.tallies(case)
        if any(each.last for each in tallies):
            return False
        if any(each.passed for each in tallies):
            return True
        if len(self.chosen(samples)) == _CONTROLS:
            return False
        self._offered[case] = None
        return True
