"""Keeps one worker, or one group of ranks, at work, and replaces it when it can go no further."""

import contextlib
from dataclasses import dataclass, replace

from kernelwatch.host.processes import ForkServer, Worker, WorkerLost
from kernelwatch.host.ranks import RankGroup
from kernelwatch.host.servers import Servers
from kernelwatch.model.messages import Failure, Inspect, Measure, Reply, Target
from kernelwatch.model.record import Ranks


@dataclass(frozen=True)
class Job:
    request: Measure | Inspect
    target: Target
    ranks: Ranks | None


class Station(contextlib.AbstractContextManager["Station"]):
    def __init__(self, servers: Servers) -> None:
        self._servers = servers
        self._worker: Worker | RankGroup | None = None
        self._server: ForkServer | None = None  # of the worker
        self._serves: tuple[object, ...] = ()
        self.neighbour: Station | None = None  # whose idle workers may be on the same GPUs

    def do(self, job: Job) -> tuple[Reply, str]:
        """Also returns what the worker printed."""
        benchmark = job.request.case.benchmark
        wants_own_process = benchmark.own_process or benchmark.measures_its_process
        while True:
            # CUPTI slows every launch of its process, so the other timers must not come after it.
            loads_cupti = isinstance(job.request, Measure) and job.request.timer == "cupti"
            needed = job.ranks, benchmark.script and benchmark.name, loads_cupti
            if wants_own_process or needed != self._serves:
                self.retire()
            self._serves = needed
            had_run_others = self._worker is not None
            reply, output = self._ask(job)
            if (neighbour := self.neighbour) and neighbour._worker is not None:
                reply = _with_one_process_fewer(reply)
                if reply.out_of_memory:
                    had_run_others = True
                    neighbour.retire()
            if reply.retire or wants_own_process:
                self.retire()
            if reply.ask_again_with and isinstance(job.request, Measure):
                job = replace(job, request=replace(job.request, timer=reply.ask_again_with))
            elif not (reply.out_of_memory and had_run_others):
                # Otherwise once more: earlier cases may have been holding the memory.
                return reply, output

    def retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def __exit__(self, *exception: object) -> None:
        self.retire()

    def _ask(self, job: Job) -> tuple[Reply, str]:
        case = job.request.case
        if self._worker is None:
            if case.benchmark.measures_its_process:
                server = self._servers.bare()
            elif job.ranks or (case.benchmark.own_process and not case.benchmark.is_timed):
                # The second may well be measuring an import.
                server = self._servers.plain()
            else:
                server = self._servers.usual()
            self._server = server
            self._worker = (
                RankGroup(server, job.target, job.ranks)
                if job.ranks
                else Worker(server, job.target)
            )
        try:
            reply = self._worker.ask(job.request, case.benchmark.timeout)
        except WorkerLost as lost:
            if not job.ranks and self._server and self._server.has_misled_a_worker:
                self.retire()
                return self._ask(job)
            reply = Reply(Failure(str(lost)).record(case), retire=True)
        return reply, self._worker.new_output()


def _with_one_process_fewer(reply: Reply) -> Reply:
    states = tuple(
        replace(each, other_processes=each.other_processes and each.other_processes - 1)
        for each in reply.record.gpu_states
    )
    return replace(reply, record=replace(reply.record, gpu_states=states))
