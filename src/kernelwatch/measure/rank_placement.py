"""Where a case's ranks run on this machine, or why they cannot."""

import os
import sys

from kernelwatch.model.messages import Failure, Seat
from kernelwatch.store.evidence import Ranks
from kernelwatch.worker.forkserver import MOST_WORKERS

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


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


def rank_environ(seat: Seat) -> dict[str, str]:
    """What torchrun would tell a rank, and what keeps its traffic off the network."""
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK"), str(seat.rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(seat.ranks.world_size)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK),
        "NCCL_NET": "Socket",
    }
