"""Lets a case stop early once it matches its result at a nearby commit. catch-up asks for this."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.compare.agreement import is_a_shorter_tail, ran_the_same_code
from kernelwatch.compare.pair import compare
from kernelwatch.config.settings import Settings
from kernelwatch.model.case import Benchmark, Series
from kernelwatch.model.record import Record
from kernelwatch.store.stored_result import StoredResult

# The path of the neighbour's result file, under the name that says on which side it lies.
OLDER, NEWER = "KERNELWATCH_OLDER_RESULT", "KERNELWATCH_NEWER_RESULT"
_ENOUGH_IF_UNDECIDED = 3


@dataclass(frozen=True)
class Neighbour:
    stored: StoredResult
    is_older: bool
    settings: Settings

    @classmethod
    def given(cls, suite: Mapping[str, Benchmark], settings: Settings) -> "Neighbour | None":
        if not (path := os.environ.get(OLDER) or os.environ.get(NEWER)):
            return None
        stored = StoredResult.read(Path(path), suite, lambda _: None, settings.renames)
        return cls(stored, OLDER in os.environ, settings)

    def matches(self, record: Record, series: Sequence[Series]) -> bool:
        """In its machine code and in every metric, by the rule that ends a case in the gate."""
        # Nothing is decided by a peer's host time, and loading a peer for it takes seconds.
        judged = (each for each in series if each.can_regress or each.metric == "value")
        return all(self._matches(record, each) for each in judged)

    def _matches(self, record: Record, series: Series) -> bool:
        theirs = self.stored.point(series)
        is_comparable = theirs.is_whole and theirs.version == record.version
        if not (is_comparable and ran_the_same_code(theirs.record, record)):
            return False
        before, after = (theirs, series.point(record))[:: 1 if self.is_older else -1]
        found = compare(series, before, after, self.settings)
        # The neighbour's own noise may be what keeps them apart, and more rounds cannot mend that.
        is_enough = found.status == "undecided" and record.processes >= _ENOUGH_IF_UNDECIDED
        is_alike = found.status in ("same", "skipped") or is_a_shorter_tail(series, found.verdict)
        return is_alike or is_enough
