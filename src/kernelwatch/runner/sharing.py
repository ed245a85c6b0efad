"""Measures a round's cases in several processes at once, as far as their results can stand."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace

from kernelwatch.host.host import Host, answers_together
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.record import WRONG_OUTPUT
from kernelwatch.model.sample import Calibration, Failure, Sample, Skip
from kernelwatch.model.tasks import Result, Task, Time
from kernelwatch.runner.shares import shares_of
from kernelwatch.runner.signing import Signer

_CASES_PER_PROCESS = 16
_OF_MEMORY = re.compile(r"(?i)memory|no room|alloc")

_Share = tuple[Build, list[Case]]


class Sharing:
    """What it gives no result for is left to a process that has the machine to itself."""

    def __init__(self, host: Host, task: Callable[[Build, Case], Time], signer: Signer) -> None:
        self._host, self._task, self._signer = host, task, signer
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
        room = lanes // len(shares) if shares else 0
        if len(shares) * min(rounds, room) > 1:
            yield from self._measured(shares, min(rounds, room), can_trace=room > rounds)

    def _shares(self, due: Mapping[Build, Sequence[Case]], lanes: int) -> list[_Share]:
        shares = []
        for build, cases in due.items():
            own = shares_of(cases, lanes // len(due), _CASES_PER_PROCESS)
            # After a case with the `cupti` timer, any other would need a new process.
            is_last = {c: self._task(build, c).calibration.timer == "cupti" for c in cases}
            shares += [(build, sorted(s, key=is_last.__getitem__)) for s in own]
        return shares

    def _measured(
        self, shares: list[_Share], rounds: int, can_trace: bool
    ) -> Generator[tuple[Build, Case, Result], None, None]:
        now = [(build, [(c, self._task(build, c)) for c in cases]) for build, cases in shares]
        later = [(b, [(c, replace(t, seconds_of_repeats=0)) for c, t in own]) for b, own in now]
        timing: list[tuple[Build, Sequence[tuple[Case, Task]]]] = [*now, *later * (rounds - 1)]
        traces = ((build, self._signer.tasks_ahead(build, cases)) for build, cases in shares)
        jobs = timing + [(build, tasks) for build, tasks in traces if tasks and can_trace]
        with contextlib.closing(answers_together(self._host, jobs)) as results:
            for index, case, result in results:
                build = jobs[index][0]
                if index >= len(timing):
                    self._signer.keep(build, case, result)
                elif index >= len(shares):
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
