"""Places a case's ranks on this machine, and makes them answer like one worker."""

import contextlib
import re
import tempfile
import time
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from kernelwatch.host.processes import ForkServer, Processes, Worker, WorkerLost
from kernelwatch.host.turns import Turns
from kernelwatch.model.case import Case
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import GpuState, Ranks
from kernelwatch.model.sample import Failure, NoAnswer, Sample, Skip
from kernelwatch.model.tasks import Answer, Time, Trace
from kernelwatch.worker.forkserver import MOST_WORKERS
from kernelwatch.worker.messages import RankInfo, Reply, WorkerSpec
from kernelwatch.worker.system import usable_cores

# After one rank gives up, the others may be waiting for it in a collective and never answer.
_GRACE_SECONDS = 1.0


def place_ranks(world_size: int, gpus: int) -> Ranks | Skip:
    """Each rank needs a core and, if there are any, a GPU. Otherwise they would time each other."""
    if 0 < gpus < world_size:
        lacking = f"{world_size} GPUs, and this machine has {gpus}"
    elif world_size > usable_cores():
        lacking = f"{world_size} CPU cores, and this machine has {usable_cores()}"
    elif world_size > MOST_WORKERS:
        lacking = f"more than the {MOST_WORKERS} processes that can be started together"
    else:
        return Ranks(world_size, "nccl" if gpus else "gloo")
    return Skip(f"world size {world_size} needs {lacking}")


class RankGroup:
    """Serves case after case: starting ranks and NCCL takes longer than measuring one."""

    def __init__(
        self, server: ForkServer, spec: WorkerSpec, ranks: Ranks, turns: Turns | None = None
    ) -> None:
        """Only a lone rank can take `turns`. Several might not all ask for one."""
        self._benchmark_dir = str(spec.build.suite.folder)
        self._folder = tempfile.TemporaryDirectory(prefix="kernelwatch-ranks-")
        self._ranks = range(ranks.world_size)
        store = str(Path(self._folder.name, "store"))
        specs = [replace(spec, rank=RankInfo(rank, ranks, store)) for rank in self._ranks]
        self.lone = Worker(server, specs[0], turns) if turns and len(specs) == 1 else None
        self._processes = self.lone or Processes(server, specs)
        self._culprit: int | None = None
        self._stacks: dict[int, str] = {}

    def ask(self, task: Time | Trace, timeout: float) -> Reply:
        replies = {0: self.lone.ask(task, timeout)} if self.lone else self._collect(task, timeout)
        answers = {rank: reply.result.answer for rank, reply in replies.items()}
        for rank, answer in answers.items():
            if isinstance(answer, Failure):
                self._culprit = rank
                return _answering(replies[rank], Failure(f"rank {rank}: {answer.reason}"))
        retire = any(each.retire for each in replies.values())
        if skips := [each for each in answers.values() if isinstance(each, Skip)]:
            # Unless all skipped alike, they may no longer agree on which collective comes next.
            retire |= skips.count(skips[0]) < len(self._ranks)
            return _answering(replace(next(iter(replies.values())), retire=retire), skips[0])
        if len(replies) < len(self._ranks):
            raise WorkerLost(f"timed out after {timeout:g} s: {self._whereabouts(replies)}")
        first = replace(replies[0], retire=retire)
        in_order = [answers[rank] for rank in self._ranks]
        if inspections := [each for each in in_order if isinstance(each, Inspection)]:
            return _answering(first, _of_all(inspections))
        samples = [each for each in in_order if isinstance(each, Sample)]
        return _answering(first, _worst(samples, task.case))

    def new_output(self) -> str:
        """A failed rank's output comes last, since only the end is shown."""
        lines = []
        for rank in sorted(self._ranks, key=lambda rank: rank == self._culprit):
            text = self._stacks.pop(rank, "") + self._processes.new_output(rank)
            lines += [f"[rank {rank}] {line}" for line in text.splitlines()]
        return "\n".join(lines)

    def close(self) -> None:
        with self._folder:
            self._processes.close()

    def _collect(self, task: Time | Trace, timeout: float) -> dict[int, Reply]:
        """The replies are in order of arrival, since the first failure causes the others."""
        waiting = dict(enumerate(self._processes.jobs))
        for jobs in waiting.values():
            # A dead rank shows when its answer is read.
            with contextlib.suppress(ConnectionError):
                jobs.send(task)
        replies: dict[int, Reply] = {}
        deadline = time.monotonic() + timeout
        while waiting and (ready := wait(waiting.values(), max(deadline - time.monotonic(), 0))):
            for rank in [rank for rank, jobs in waiting.items() if jobs in ready]:
                try:
                    replies[rank] = waiting.pop(rank).recv()
                except (EOFError, ConnectionError):
                    self._culprit = rank
                    raise WorkerLost(f"rank {rank} {self._processes.crash(rank)}") from None
                if isinstance(replies[rank].result.answer, NoAnswer):
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        return replies

    def _whereabouts(self, replies: dict[int, Reply]) -> str:
        """Stops the ranks, and names the line of the benchmark that each was in."""
        self._processes.stop_hung()
        frame = re.compile(rf'File "{re.escape(self._benchmark_dir)}/(.+)", line (\d+) in (\S+)')
        places = []
        for rank in self._ranks:
            self._stacks[rank] = self._processes.new_output(rank)
            if rank in replies:
                places.append(f"rank {rank} had finished")
            elif found := frame.search(self._stacks[rank]):
                places.append(f"rank {rank} was in {found[3]} ({found[1]}:{found[2]})")
            else:
                places.append(f"rank {rank} was waiting outside the benchmark's code")
        return ", ".join(places)


def _answering(reply: Reply, answer: Answer) -> Reply:
    return replace(reply, result=replace(reply.result, answer=answer))


def _of_all(inspections: list[Inspection]) -> Inspection:
    first, *others = inspections
    unknown = next((each.unknown for each in inspections if each.unknown), None)
    return replace(first, unknown=unknown, other_ranks=tuple(each.launches for each in others))


def _worst(samples: list[Sample], case: Case) -> Sample:
    """Step times are the same in all: the ranks have already agreed on each step's slowest."""
    values = {}
    for name in samples[0].values:
        worst = min if name == "value" and case.benchmark.higher_is_better else max
        values[name] = worst(sample.values[name] for sample in samples)
    states = [sample.gpu_state for sample in samples if sample.gpu_state]
    if outputs := samples[0].outputs:
        arrays = [
            replace(each, name=f"{each.name} on rank {rank}" if rank else each.name)
            for rank, sample in enumerate(samples)
            for each in (sample.outputs.arrays if sample.outputs else ())
        ]
        outputs = replace(outputs, arrays=tuple(arrays))
    state = _worst_state(states) if states else None
    return replace(samples[0], values=values, gpu_state=state, outputs=outputs)


def _worst_state(states: list[GpuState]) -> GpuState:
    others = [state.other_processes for state in states if state.other_processes is not None]
    return GpuState(
        min((state.sm_clock_mhz for state in states if state.sm_clock_mhz), default=None),
        tuple(dict.fromkeys(reason for state in states for reason in state.throttle_reasons)),
        max(others, default=None),
    )
