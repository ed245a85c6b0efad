"""What one process made of one case: a sample, a failure or a skip."""

from dataclasses import dataclass, field
from typing import Literal

from kernelwatch.model.limits import cut_message
from kernelwatch.model.outputs import Outputs
from kernelwatch.model.record import Bound, Choice, GpuState, Launch, TimerName


@dataclass(frozen=True)
class Calibration:
    """How a case is timed. Its first process finds out what is None, and the others repeat it."""

    timer: TimerName | None = None
    calls: int | None = None  # in one graph, each on an instance of its own; or in one sample
    bound: Bound | None = None  # if it is given, the GPU's limits are not measured again


@dataclass(frozen=True)
class Sample:
    values: dict[str, float] = field(default_factory=dict)  # by metric; its own result is "value"
    calibration: Calibration = Calibration()
    launches: tuple[Launch, ...] | None = None
    choices: tuple[Choice, ...] | None = None
    gpu_state: GpuState | None = None
    cache: Literal["cold", "warm", "mixed"] | None = None
    work: dict[str, float] = field(default_factory=dict)  # such as "flops", as it declares them
    restored: tuple[str, ...] | None = None  # inputs that each call changes, without `mutates`
    outputs: Outputs | None = None
    timer_revision: int | None = None  # of the host timer


@dataclass
class NoAnswer:
    reason: str

    def __post_init__(self) -> None:
        self.reason = cut_message(self.reason)

    @property
    def summary(self) -> str:
        return self.reason.partition("\n")[0]


class Failure(NoAnswer):
    """Something raised, crashed, hung or gave a wrong output."""


class Skip(NoAnswer):
    """The case does not apply here, or the commit lacks what it needs."""
