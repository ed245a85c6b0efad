"""How a round's cases are dealt to processes that run side by side, and which results stand."""

import re
from collections.abc import Mapping, Sequence

from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.record import NOW_AND_THEN
from kernelwatch.model.sample import Calibration, Failure, Sample, Skip
from kernelwatch.model.tasks import Result

# Each process pays for its own CUDA context and imports.
_CASES_PER_PROCESS = 16
_OF_MEMORY = re.compile(r"(?i)memory|no room|alloc")


def shares_of(due: Mapping[Build, Sequence[Case]], lanes: int) -> list[tuple[Build, list[Case]]]:
    """Neighbours take about as long, so dealing them out in turn keeps the processes in step."""
    due = {build: cases for build, cases in due.items() if cases}
    if len(due) > lanes:
        return []
    shares = []
    for build, cases in due.items():
        count = min(lanes // len(due), -(-len(cases) // _CASES_PER_PROCESS))
        shares += [(build, list(cases[first::count])) for first in range(count)]
    return shares


def may_be_crowded_out(result: Result) -> bool:
    """Processes share memory, files and ports. Only a rare wrong result might not show again."""
    if isinstance(answer := result.answer, Failure):
        return NOW_AND_THEN not in answer.summary or bool(_OF_MEMORY.search(answer.summary))
    if isinstance(answer, Skip):
        return bool(_OF_MEMORY.search(answer.reason))
    unknown = isinstance(answer, Sample) and answer.outputs and answer.outputs.unknown
    return bool(unknown and _OF_MEMORY.search(unknown))


def fits(result: Result, shared: Calibration) -> bool:
    """Two builds that plan a graph at once may choose different numbers of calls."""
    own = result.answer.calibration if isinstance(result.answer, Sample) else Calibration()
    return own.timer != "graph" or shared.calls in (None, own.calls)
