"""Work in which nothing is timed, so that several processes may share the GPU."""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from kernelwatch.host.run import Run
from kernelwatch.host.worker_slot import Job, Station
from kernelwatch.model.case import Case, by_world_size
from kernelwatch.model.messages import Detail, Measure
from kernelwatch.worker.system import usable_cores

# Each process pays for its own CUDA context and imports, and needs its own GPU memory.
_CASES_PER_PROCESS, _MOST_PROCESSES = 96, 8


def sign_side_by_side(work: Mapping[Run, Sequence[Case]], with_times: bool = False) -> None:
    """With times, each process then traces its cases again while the others are idle."""
    most = max(min(usable_cores(), _MOST_PROCESSES) // max(len(work), 1), 1)
    shares = [(run, share) for run, cases in work.items() for share in _shares(cases, most)]
    given_up = threading.Event()

    def sign(run: Run, cases: Sequence[Case], station: Station, *wanted: Detail) -> list[Case]:
        """Returns those that got no signature."""
        due = itertools.takewhile(lambda _: not given_up.is_set(), cases)
        found = run.inspect(due, *wanted, station=station)
        failed = [case for case, _ in found if run.records[case.key].no_signature]
        if wanted or not with_times:
            station.retire()
        return failed

    with contextlib.ExitStack() as stack:
        lanes = [(run, cases, stack.enter_context(run.new_station())) for run, cases in shares]
        with ThreadPoolExecutor(min(usable_cores(), _MOST_PROCESSES)) as pool:
            try:
                failures = list(pool.map(lambda lane: sign(*lane), lanes))
            except BaseException:
                given_up.set()
                raise
        for (run, cases, station), failed in zip(lanes, failures, strict=True):
            timed = [case for case in cases if case.benchmark.is_timed and case not in failed]
            failed += sign(run, timed, station, "times") if with_times else []
    # Sharing the GPU may have been refused, or have cost them memory or misled an autotuner.
    # Those whose timer missed launches need it to themselves as well, to be timed again.
    wanted: list[Detail] = ["times"] if with_times else []
    for (run, _), failed in zip(shares, failures, strict=True):
        list(run.inspect(failed, *wanted))


@contextlib.contextmanager
def rehearsed(work: Mapping[Run, Case]) -> Iterator[None]:
    """Starts two runs' ranks at once, and has them call and check the case that comes first.

    That is most of a short round. Each group then waits, idle, for its run's next round.
    """
    with contextlib.ExitStack() as stack:
        on_gpu = [r for r in work if r.system.gpu_uuid and not work[r].benchmark.own_process]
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


def _shares(cases: Sequence[Case], most: int) -> Iterator[list[Case]]:
    """Neighbours stay together, since they load the same libraries and kernels."""
    for _, group in itertools.groupby(by_world_size(cases), lambda case: case.world_size):
        members = list(group)
        count = min(-(-len(members) // _CASES_PER_PROCESS), most)
        bounds = [len(members) * index // count for index in range(count + 1)]
        yield from (members[start:end] for start, end in itertools.pairwise(bounds))
