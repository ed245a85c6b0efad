"""What a process found out about its calls into the measured packages."""

from dataclasses import dataclass, field

# It names the folder in which the processes find the request, and leave their recordings.
FOLDER_VARIABLE = "KERNELWATCH_RECORDING"


@dataclass
class Cost:
    """What one call took. The calls within it that have a cost of their own are left out."""

    host_seconds: float = 0.0
    gpu_seconds: float = 0.0
    kernels: set[str] = field(default_factory=set)
    is_known: bool = True


@dataclass
class RecordedCase:
    """Equal calls, and the code that makes one more of them."""

    name: str
    function: str
    setup: list[str]
    call: list[str]
    costs: list[Cost] = field(default_factory=list)


@dataclass
class Refusal:
    """The calls of a function that cannot be rebuilt, for one reason."""

    costs: list[Cost] = field(default_factory=list)
    is_outermost: bool = False
    has_cases: bool = False  # so its own time is mostly that of other projects' code


@dataclass
class Recording:
    cases: dict[str, RecordedCase] = field(default_factory=dict)
    refusals: dict[tuple[str, str], Refusal] = field(default_factory=dict)  # by function and reason
    roots: list[str] = field(default_factory=list)  # where the packages were imported from
    was_cut_short: bool = False

    def add(self, other: "Recording") -> None:
        for name, case in other.cases.items():
            if (own := self.cases.setdefault(name, case)) is not case:
                own.costs += case.costs
        for key, refusal in other.refusals.items():
            if (kept := self.refusals.setdefault(key, refusal)) is not refusal:
                kept.costs += refusal.costs
        self.roots += other.roots
        self.was_cut_short |= other.was_cut_short
