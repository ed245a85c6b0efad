"""Stops a case early once it matches its result at a nearby commit."""

from collections.abc import Mapping, Sequence

from kernelwatch.compare.agreement import is_a_shorter_tail, ran_the_same_code
from kernelwatch.compare.pair import compare
from kernelwatch.model.case import Case, Series
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.samples import Samples
from kernelwatch.store.stored_result import StoredResult

_ENOUGH_IF_UNDECIDED = 3


class UntilMatches(FixedRounds):
    """A case must match in its machine code and in every metric, by the gate's own rule."""

    def __init__(
        self, neighbour: StoredResult, is_older: bool, series: Mapping[Case, Sequence[Series]]
    ) -> None:
        super().__init__()
        self._neighbour, self._is_older, self._series = neighbour, is_older, series

    def _is_due(self, case: Case, samples: Samples) -> bool:
        if not super()._is_due(case, samples):
            return False
        (build,) = samples.builds_of(case)
        # Nothing is decided by a peer's host time, and loading a peer for it takes seconds.
        judged = (each for each in self._series[case] if each.can_regress or each.metric == "value")
        if (record := samples.record(build, case)) is None:
            return True
        return not all(self._matches(record, each, build.settings) for each in judged)

    def _matches(self, record: Record, series: Series, settings: Settings) -> bool:
        theirs = self._neighbour.point(series)
        is_comparable = theirs.is_whole and theirs.version == record.version
        if not (is_comparable and ran_the_same_code(theirs.record, record)):
            return False
        ours = series.point(record)
        before, after = (theirs, ours) if self._is_older else (ours, theirs)
        found = compare(series, before, after, settings)
        # The neighbour's own noise may be what keeps them apart, and more rounds cannot mend that.
        is_enough = found.status == "undecided" and record.processes >= _ENOUGH_IF_UNDECIDED
        is_alike = found.status in ("same", "skipped") or is_a_shorter_tail(series, found.verdict)
        return is_alike or is_enough
