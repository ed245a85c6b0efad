"""What a host and its workers say to each other, besides tasks and their results."""

import enum
import sys
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.model.record import Ranks, TimerName
from kernelwatch.model.tasks import Result

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


@dataclass(frozen=True)
class RankInfo:
    rank: int
    ranks: Ranks
    rendezvous: str  # a file that all of them open

    @property
    def environ(self) -> dict[str, str]:
        """These are what torchrun would tell a rank, and what keeps its traffic off the network."""
        return {
            **dict.fromkeys(("RANK", "LOCAL_RANK"), str(self.rank)),
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(self.ranks.world_size)),
            **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK),
            "NCCL_NET": "Socket",
        }


@dataclass(frozen=True)
class WorkerSpec:
    """A worker's first message, which holds for its whole life."""

    build: Build = field(default_factory=Build)
    script: str | None = None  # the one that it runs, in place of the benchmark classes
    gpu_uuid: str | None = None
    rank: RankInfo | None = None
    cache: Path | None = None  # of compiled kernels and autotuners' choices
    hardware: str = ""  # the model that those choices are for
    takes_turns: bool = False  # other workers run beside it

    @property
    def environ(self) -> dict[str, str]:
        return {
            **self.build.tree.environ,
            "KERNELWATCH_FULL": str(int(self.build.settings.full)),
            **(self.rank.environ if self.rank else {}),
        }


@dataclass(frozen=True)
class Call:
    """Run one of the worker's own methods. The answer is what it returns, or a `NoAnswer`."""

    method: str
    arguments: tuple[Any, ...] = ()


class Turn(enum.Enum):
    """A worker sends these in the middle of a task, and waits for an empty answer to each."""

    BEGIN = enum.auto()
    END = enum.auto()


@dataclass(frozen=True)
class Reply:
    """A worker's reply to `Time` or `Trace`."""

    result: Result
    retire: bool = False  # the worker is no longer fit to measure
    bound_to: str = ""  # the only module that it is fit for, whose import changed its settings
    ask_again_with: TimerName | None = None
    out_of_memory: bool = False
    is_too_late: bool = False  # a fresh worker must be asked instead


@dataclass(frozen=True)
class Imports:
    modules: list[str]  # in the order in which their imports began
    origins: dict[str, str | None]  # the file of each of their top-level packages
    variables: list[str]  # of the environment, which the benchmarks set

    def joined(self, later: "Imports") -> "Imports":
        return Imports(
            list(dict.fromkeys([*self.modules, *later.modules])),
            later.origins | self.origins,
            sorted({*self.variables, *later.variables}),
        )

    def without(self, refused: Collection[str]) -> "Imports":
        """Each of `refused` is a package or a module."""
        kept = [n for n in self.modules if n not in refused and n.partition(".")[0] not in refused]
        return replace(self, modules=kept)


@dataclass(frozen=True)
class Refusal:
    package: str
    reason: str
    modules: tuple[str, ...] = ()  # if only these of the package seem to be at fault
