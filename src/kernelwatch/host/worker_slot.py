"""Keeps one worker, or one group of ranks, at work, and replaces it when it can go no further."""

from dataclasses import replace
from typing import Self

from kernelwatch.host.processes import ForkServer, Worker, WorkerLost
from kernelwatch.host.ranks import RankGroup
from kernelwatch.host.servers import Servers
from kernelwatch.host.turns import Turns
from kernelwatch.model.record import Ranks
from kernelwatch.model.sample import Failure, Sample
from kernelwatch.model.tasks import Result, Time, Trace
from kernelwatch.worker.messages import Reply, WorkerSpec


class WorkerSlot:
    def __init__(
        self, servers: Servers, open_slots: set["WorkerSlot"], turns: Turns | None
    ) -> None:
        """While one slot times a case, the workers of the other open slots are idle."""
        self._servers, self._open_slots, self.turns = servers, open_slots, turns
        self._idle: list[WorkerSlot] = []  # those that had a worker while this one timed
        self._worker: Worker | RankGroup | None = None
        self._server: ForkServer | None = None  # of the worker
        self._serves: tuple[object, ...] = ()
        self._bound_to = ""
        self._crowded_out: dict[tuple[str, str | None], Result] = {}  # by benchmark and provider

    def __enter__(self) -> Self:
        self._open_slots.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open_slots.remove(self)
        self.retire()

    def run(self, spec: WorkerSpec, task: Time | Trace, ranks: Ranks | None) -> Result:
        benchmark = task.case.benchmark
        wants_own_process = benchmark.own_process or benchmark.measures_its_process
        if result := self._crowded_out.get(kind := (benchmark.name, task.case.provider)):
            # Each try would cost a new worker, for which all the other lanes wait.
            return result
        while True:
            # CUPTI slows every launch of its process, so the other timers must not come after it.
            loads_cupti = isinstance(task, Time) and task.calibration.timer == "cupti"
            needed = ranks, benchmark.script, benchmark.holds_kernel, loads_cupti
            is_unfit = not benchmark.name.startswith(self._bound_to)
            if wants_own_process or needed != self._serves or is_unfit:
                self.retire()
            self._serves = needed
            self._idle = []
            if isinstance(task, Time) and not (task.is_rehearsal or self.turns):
                self._note_idle_slots()
            shared_the_memory = self._worker is not None or bool(self._idle)
            reply = self._ask(spec, task, ranks)
            self._bound_to = reply.bound_to
            if reply.retire or wants_own_process:
                self.retire()
            if reply.is_too_late:
                continue
            if reply.ask_again_with and isinstance(task, Time):
                calibration = replace(task.calibration, timer=reply.ask_again_with)
                task = replace(task, calibration=calibration)
            elif reply.out_of_memory and shared_the_memory and not self.turns:
                for slot in self._idle:
                    slot.retire()
            else:
                if reply.out_of_memory and self.turns:
                    self._crowded_out[kind] = reply.result
                return replace(_without_processes(reply.result, len(self._idle)), ranks=ranks)

    def retire(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    def _note_idle_slots(self) -> None:
        idle = [slot for slot in list(self._open_slots) if slot is not self and slot._worker]
        self._idle = max(self._idle, idle, key=len)

    def _ask(self, spec: WorkerSpec, task: Time | Trace, ranks: Ranks | None) -> Reply:
        benchmark = task.case.benchmark
        if self._worker is None:
            if benchmark.measures_its_process:
                server = self._servers.bare()
            elif ranks or (benchmark.own_process and not benchmark.is_timed):
                # The second may well be measuring an import.
                server = self._servers.plain()
            else:
                server = self._servers.usual()
            self._server = server
            if ranks:
                self._worker = RankGroup(server, spec, ranks, self.turns)
                taker = self._worker.lone
            else:
                self._worker = taker = Worker(server, spec, self.turns)
            if taker:
                taker.on_turn = self._note_idle_slots
        try:
            reply: Reply = self._worker.ask(task, benchmark.timeout)
        except WorkerLost as lost:
            if self._server and self._server.has_misled_a_worker:
                self.retire()
                return self._ask(spec, task, ranks)
            reply = Reply(Result(Failure(str(lost))), retire=True)
        return replace(reply, result=replace(reply.result, output=self._worker.new_output()))


def _without_processes(result: Result, count: int) -> Result:
    """Our own idle workers do not count as other users of the GPU."""
    sample = result.answer
    if not (isinstance(sample, Sample) and sample.gpu_state and sample.gpu_state.other_processes):
        return result
    others = max(sample.gpu_state.other_processes - count, 0)
    state = replace(sample.gpu_state, other_processes=others)
    return replace(result, answer=replace(sample, gpu_state=state))
