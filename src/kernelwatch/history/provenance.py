"""Where a series' results came from: their sources, machine code and hardware."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from kernelwatch.compare.difference import Difference, difference_of
from kernelwatch.compare.launches import launches_differ
from kernelwatch.history.sources import Sources
from kernelwatch.model.case import Series
from kernelwatch.model.record import Origin, Point
from kernelwatch.store.history import History


class Provenance:
    """The provenance of one series' results, which are named by their positions in the history."""

    def __init__(self, history: History, series: Series, sources: Sources) -> None:
        self._history, self._series, self._sources = history, series, sources

    @cached_property
    def origins(self) -> Sequence[Origin | None]:
        return self._history.origins(self._series.case.key)

    def point(self, index: int) -> Point:
        """This is slow, since it reads the result's evidence."""
        return self._history.point(self._series, self._history.results[index])

    def between(self, before: int, after: int) -> Difference:
        old, new = (self._history.results[index] for index in (before, after))
        sources = self._sources.differ(old.commit, new.commit)
        found = difference_of(sources, self.origins[before], self.origins[after])
        # What asv noted is all there is to know about a result without evidence.
        noted = old.setup.keys() & new.setup.keys() & {"gpu", "cpu"}
        if any(old.setup[key] != new.setup[key] for key in noted):
            return replace(found, hardware=True)
        return found

    def code_changed(self, before: int, after: int) -> bool | None:
        """Goes by the signatures, or else by the launches. Returns None if neither tells."""
        if (by_signature := self.between(before, after).signature) is not None:
            return by_signature
        if not (self.origins[before] and self.origins[after]):
            return None
        return launches_differ(self.point(before).record, self.point(after).record) or None
