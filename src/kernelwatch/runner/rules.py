"""When to stop measuring."""

from typing import Protocol

from kernelwatch.model.case import Case, by_world_size
from kernelwatch.runner.samples import Samples


class StoppingRule(Protocol):
    def pending(self, samples: Samples) -> list[Case]:
        """Returns the cases of the next round, in their order. Without any, measuring ends."""

    def still_wants(self, case: Case, samples: Samples) -> bool:
        """The runner asks this just before each process of a pending case, retries included."""
        return True


class FixedRounds(StoppingRule):
    """Gives each case as many processes as its benchmark has rounds."""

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

    def _is_due(self, case: Case, samples: Samples) -> bool:
        wanted = max(min(self.number, case.benchmark.rounds), 1)
        return any(
            samples.tally(build, case).processes < wanted and samples.can_run(build, case)
            for build in samples.builds_of(case)
        )
