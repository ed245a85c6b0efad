"""Places a case's ranks on this machine, and makes them answer like one worker."""

import contextlib
import re
import sys
import tempfile
import time
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from kernelwatch.host.processes import ForkServer, Processes, WorkerLost
from kernelwatch.model.case import Case
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.messages import Failure, Inspect, Measure, Reply, Seat, Target
from kernelwatch.model.record import GpuState, Ranks, Record
from kernelwatch.worker.forkserver import MOST_WORKERS
from kernelwatch.worker.system import usable_cores

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
# After one rank gives up, the others may be waiting for it in a collective and never answer.
_GRACE_SECONDS = 1.0


def place_ranks(world_size: int, gpus: int) -> Ranks | Failure:
    """A core and, if there are any, a GPU for each. Otherwise ranks would time each other."""
    if 0 < gpus < world_size:
        lacking = f"{world_size} GPUs, and this machine has {gpus}"
    elif world_size > usable_cores():
        lacking = f"{world_size} CPU cores, and this machine has {usable_cores()}"
    elif world_size > MOST_WORKERS:
        lacking = f"more than the {MOST_WORKERS} processes that can be started together"
    else:
        return Ranks(world_size, "nccl" if gpus else "gloo")
    return Failure(f"world size {world_size} needs {lacking}", absent=True)


class RankGroup:
    """Serves case after case: starting ranks and NCCL takes longer than measuring one."""

    def __init__(self, server: ForkServer, target: Target, ranks: Ranks) -> None:
        self._benchmark_dir = target.benchmark_dir
        self._folder = tempfile.TemporaryDirectory(prefix="kernelwatch-ranks-")
        self._ranks = range(ranks.world_size)
        seats = [Seat(rank, ranks, str(Path(self._folder.name, "store"))) for rank in self._ranks]
        self._processes = Processes(server, [seated(target, seat) for seat in seats])
        self._culprit: int | None = None
        self._stacks: dict[int, str] = {}

    def ask(self, request: Measure | Inspect, timeout: float) -> Reply:
        replies = self._collect(request, timeout)
        for rank, reply in replies.items():
            if reply.record.status == "failed":
                self._culprit = rank
                reason = f"rank {rank}: {reply.record.reason}"
                return replace(reply, record=replace(reply.record, reason=reason))
        if skips := [reply for reply in replies.values() if reply.record.status == "skipped"]:
            # Unless all skipped alike, they may no longer agree on which collective comes next.
            alike = [skip for skip in skips if skip.record.reason == skips[0].record.reason]
            return replace(skips[0], retire=len(alike) < len(self._ranks))
        if len(replies) < len(self._ranks):
            raise WorkerLost(f"timed out after {timeout:g} s: {self._whereabouts(replies)}")
        if found := [each for rank in self._ranks if (each := replies[rank].inspection)]:
            return replace(replies[0], inspection=_of_all(found))
        return Reply(_worst([replies[rank].record for rank in self._ranks], request.case))

    def new_output(self) -> str:
        """A failed rank's comes last, since only the end is shown."""
        lines = []
        for rank in sorted(self._ranks, key=lambda rank: rank == self._culprit):
            text = self._stacks.pop(rank, "") + self._processes.new_output(rank)
            lines += [f"[rank {rank}] {line}" for line in text.splitlines()]
        return "\n".join(lines)

    def close(self) -> None:
        with self._folder:
            self._processes.close()

    def _collect(self, request: Measure | Inspect, timeout: float) -> dict[int, Reply]:
        """By rank, in order of arrival: the first failure is the cause of the others."""
        waiting = dict(enumerate(self._processes.jobs))
        for jobs in waiting.values():
            # A dead rank shows when its answer is read.
            with contextlib.suppress(ConnectionError):
                jobs.send(request)
        replies: dict[int, Reply] = {}
        deadline = time.monotonic() + timeout
        while waiting and (ready := wait(waiting.values(), max(deadline - time.monotonic(), 0))):
            for rank in [rank for rank, jobs in waiting.items() if jobs in ready]:
                try:
                    replies[rank] = waiting.pop(rank).recv()
                except (EOFError, ConnectionError):
                    self._culprit = rank
                    raise WorkerLost(f"rank {rank} {self._processes.crash(rank)}") from None
                if replies[rank].record.status != "ok":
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


def seated(target: Target, seat: Seat) -> Target:
    """With what torchrun would tell a rank, and what keeps its traffic off the network."""
    environ = {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(seat.rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(seat.ranks.world_size)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK),
        "NCCL_NET": "Socket",
    }
    return replace(target, seat=seat, environ=target.environ | environ)


def _of_all(inspections: list[Inspection]) -> Inspection:
    first, *others = inspections
    unknown = next((each.unknown for each in inspections if each.unknown), None)
    return replace(first, unknown=unknown, other_ranks=tuple(each.launches for each in others))


def _worst(records: list[Record], case: Case) -> Record:
    """Step times are the same in all: the ranks have already agreed on each step's slowest."""
    values = {}
    for name in records[0].values:
        worst = min if name == "value" and case.benchmark.higher_is_better else max
        values[name] = [worst(record.values[name][0] for record in records)]
    states = [state for record in records for state in record.gpu_states]
    return replace(records[0], values=values, gpu_states=(_worst_state(states),) if states else ())


def _worst_state(states: list[GpuState]) -> GpuState:
    others = [state.other_processes for state in states if state.other_processes is not None]
    return GpuState(
        min((state.sm_clock_mhz for state in states if state.sm_clock_mhz), default=None),
        tuple(dict.fromkeys(reason for state in states for reason in state.throttle_reasons)),
        max(others, default=None),
    )
