"""When to stop measuring. The gate's rule, `Sequential`, has a file of its own."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from kernelwatch.compare.agreement import is_a_shorter_tail, ran_the_same_code
from kernelwatch.compare.pair import compare
from kernelwatch.model.case import Case, Series, by_world_size
from kernelwatch.model.record import Record
from kernelwatch.model.settings import Settings
from kernelwatch.runner.samples import Samples
from kernelwatch.store.stored_result import StoredResult

_ENOUGH_IF_UNDECIDED = 3


class StoppingRule(Protocol):
    def pending(self, samples: Samples) -> list[Case]:
        """Returns the cases of the next round, in their order. Without any, measuring ends."""

    def rounds_ahead(self) -> int:
        """Says how many rounds are likely to have the pending cases, the next one included."""
        return 1

    def still_wants(self, case: Case, samples: Samples) -> bool:
        """The runner asks this just before each process of a pending case, retries included."""
        return True


class FixedRounds(StoppingRule):
    def __init__(self, last: int | None = None) -> None:
        """With `last`, it stops after the round of that number."""
        self.number = 0  # of the latest round
        self._last = last

    def pending(self, samples: Samples) -> list[Case]:
        last = self._last or max((case.benchmark.rounds for case in samples.cases), default=0)
        while self.number < max(last, 1):
            self.number += 1
            if due := [case for case in samples.cases if self._is_due(case, samples)]:
                return by_world_size(due)
        return []

    def rounds_ahead(self) -> int:
        """The second round follows from the first, and takes the long look at the outputs."""
        return max((self._last or 0) - self.number, 0) + 1 if self.number > 1 else 1

    def _is_due(self, case: Case, samples: Samples) -> bool:
        wanted = max(min(self.number, case.benchmark.rounds), 1)
        return any(
            samples.tally(build, case).processes < wanted and samples.can_run(build, case)
            for build in samples.builds_of(case)
        )


class UntilMatches(FixedRounds):
    """Stops a case early once its machine code and all its metrics match a nearby commit's."""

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
        theirs = self._neighbour.point(series, record.version)
        is_comparable = theirs.is_whole and theirs.version == record.version
        if not (is_comparable and ran_the_same_code(theirs.record, record)):
            return False
        ours = series.point(record)
        before, after = (theirs, ours) if self._is_older else (ours, theirs)
        found = compare(series, before, after, settings)
        # The neighbour's own noise may be what keeps them apart, and more rounds cannot mend that.
        is_enough = found.status == "undecided" and record.processes >= _ENOUGH_IF_UNDECIDED
        is_alike = found.status in ("same", "skipped") or is_a_shorter_tail(series, found.verdict)
        return is_alike or is_enough or bool(found.verdict and found.verdict.is_settled)
