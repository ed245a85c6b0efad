"""Measures a round's cases in several processes at once, as far as their results can stand."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace

from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.record import WRONG_OUTPUT
from kernelwatch.model.sample import Calibration, Failure, Sample, Skip
from kernelwatch.model.tasks import Result, Time

# Each process pays for its own CUDA context and imports.
_CASES_PER_PROCESS = 16
_OF_MEMORY = re.compile(r"(?i)memory|no room|alloc")

_Share = tuple[Build, list[Case]]


class Sharing:
    """What it gives no result for is left to a process that has the machine to itself."""

    def __init__(self, host: Host, task: Callable[[Build, Case], Time]) -> None:
        self._host, self._task = host, task
        self._solitary: set[Case] = set()  # these went wrong beside other processes
        self._ahead = defaultdict[tuple[Build, Case], list[Result]](list)

    def results(
        self, due: Mapping[Build, Sequence[Case]], rounds: int
    ) -> Generator[tuple[Build, Case, Result], None, None]:
        """Where there is room, it measures for that many rounds, and keeps the later results."""
        left = defaultdict[Build, list[Case]](list)
        for build, case in ((build, case) for build, cases in due.items() for case in cases):
            if kept := self._ahead[build, case]:
                if self._stands(build, case, result := kept.pop(0)):
                    yield build, case, result
            elif case not in self._solitary:
                left[build].append(case)
        lanes = min((self._host.lanes(build.environment) for build in left), default=1)
        shares = self._shares(left, lanes)
        if len(shares) > 1:
            yield from self._measured(shares, min(rounds, lanes // len(shares)))

    def _shares(self, due: Mapping[Build, Sequence[Case]], lanes: int) -> list[_Share]:
        """Neighbours take about as long, so dealing them out keeps the processes in step."""
        shares = []
        for build, cases in due.items():
            count = min(lanes // len(due), -(-len(cases) // _CASES_PER_PROCESS))
            # After a case with the `cupti` timer, any other would need a new process.
            is_last = {c: self._task(build, c).calibration.timer == "cupti" for c in cases}
            ordered = sorted(by_world_size(cases), key=is_last.__getitem__)
            shares += [(build, ordered[first::count]) for first in range(count)]
        return shares

    def _measured(
        self, shares: list[_Share], rounds: int
    ) -> Generator[tuple[Build, Case, Result], None, None]:
        jobs = [(build, [self._task(build, case) for case in cases]) for build, cases in shares]
        later = [(b, [replace(t, seconds_of_repeats=0) for t in tasks]) for b, tasks in jobs]
        unanswered = [iter(cases) for _, cases in shares * rounds]
        with contextlib.closing(self._host.run_together(jobs + later * (rounds - 1))) as results:
            for index, result in results:
                build, case = shares[index % len(shares)][0], next(unanswered[index])
                if index >= len(shares):
                    self._ahead[build, case].append(result)
                elif self._stands(build, case, result):
                    yield build, case, result

    def _stands(self, build: Build, case: Case, result: Result) -> bool:
        if _may_be_crowded_out(result):
            self._solitary.add(case)
            return False
        own = result.answer.calibration if isinstance(result.answer, Sample) else Calibration()
        due = self._task(build, case).calibration
        # Two builds that plan a graph at once may choose different numbers of calls.
        has_its_calls = own.timer != "graph" or due.calls in (None, own.calls)
        return has_its_calls and (own.timer is None or due.timer in (None, own.timer))


def _may_be_crowded_out(result: Result) -> bool:
    """Processes share memory, files and ports. A wrong output counts, as it may not show again."""
    if isinstance(answer := result.answer, Failure):
        return WRONG_OUTPUT not in answer.summary or bool(_OF_MEMORY.search(answer.summary))
    if isinstance(answer, Skip):
        return bool(_OF_MEMORY.search(answer.reason))
    unknown = isinstance(answer, Sample) and answer.outputs and answer.outputs.unknown
    return bool(unknown and _OF_MEMORY.search(unknown))
