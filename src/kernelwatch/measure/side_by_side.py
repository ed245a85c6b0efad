"""Work in which nothing is timed, so that several processes may share the GPU."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from kernelwatch.measure.run import Run
from kernelwatch.measure.station import Job, Station
from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.messages import Measure
from kernelwatch.worker.system import usable_cores

# Each process pays for its own CUDA context and imports, and needs its own GPU memory.
_CASES_PER_PROCESS, _MOST_PROCESSES = 96, 8


def sign_side_by_side(work: Mapping[Run, Sequence[Case]]) -> None:
    shares = [(run, share) for run, cases in work.items() for share in _shares(cases)]
    given_up = threading.Event()

    def sign(run: Run, cases: Sequence[Case]) -> list[Case]:
        wanted = itertools.takewhile(lambda _: not given_up.is_set(), cases)
        return [case for case, found in run.inspect(wanted) if found.unknown and not found.launches]

    with ThreadPoolExecutor(min(usable_cores(), _MOST_PROCESSES)) as pool:
        try:
            failed = list(pool.map(lambda share: sign(*share), shares))
        finally:
            given_up.set()
    # They may have lacked the memory, or the GPU may admit one process at a time.
    for (run, _), cases in zip(shares, failed, strict=True):
        list(run.inspect(cases))


@contextlib.contextmanager
def rehearsed(work: Mapping[Run, Case]) -> Iterator[None]:
    """Starts two runs' ranks at once, and has them call and check the case that comes first.

    That is most of a short round. Each group then waits, idle, for its run's next round.
    """
    with contextlib.ExitStack() as stack:
        on_gpu = [run for run in work if run.system.gpu_uuid]
        jobs = {run: run.job(Measure(work[run], is_rehearsal=True)) for run in on_gpu}
        ready = {run: job for run, job in jobs.items() if isinstance(job, Job)}
        if len(ready) == 2:
            stations = [stack.enter_context(run.new_station()) for run in ready]
            with ThreadPoolExecutor() as pool:
                answers = list(pool.map(Station.do, stations, ready.values()))
            if any(reply.retire for reply, _ in answers):
                # The rounds will find the fault again, unless sharing the GPU caused it.
                stack.close()
            else:
                for run, own, other in zip(ready, stations, reversed(stations), strict=True):
                    own.neighbour = other
                    stack.enter_context(run.continuing_with(own))
        yield


def _shares(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """Neighbours stay together, since they load the same libraries and kernels."""
    for _, group in itertools.groupby(by_world_size(cases), lambda case: case.world_size):
        members = list(group)
        count = -(-len(members) // _CASES_PER_PROCESS)
        bounds = [len(members) * index // count for index in range(count + 1)]
        yield from (members[start:end] for start, end in itertools.pairwise(bounds))
