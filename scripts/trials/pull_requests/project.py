"""A project, as a few kernels and the benchmarks that call them."""

import re
from dataclasses import dataclass, field

# Their classes have one name, so the names of the first one's cases are part of the second's.
KEYS = ["norm", "fused_norm"]
# Its benchmark runs last and is never edited, so there is always something to measure.
LAST = "transpose"


@dataclass
class Kernel:
    function: str
    cost: float
    arguments: int = 1
    is_right: bool = True
    factors: dict[str, float] = field(default_factory=dict)  # of its cost, by where they are kept
    candidates: dict[int, float] = field(default_factory=dict)  # the factor of each block size
    comments: int = 0
    mode: float | None = None  # a factor that it sets for all other kernels in its process
    output: str | None = None  # "exact", "rounded", "coarse" or "zeros", if it has an array


@dataclass
class Bench:
    """A class with one `track_` method, in a module of its own.

    If its kernel has an array, the module also has the class `Values`, which times that.
    """

    name: str
    function: str
    arguments: int = 1
    sizes: list[int] = field(default_factory=lambda: [1, 2])
    imports: list[str] = field(default_factory=list)
    scale: int = 1
    sabotage: str | None = None  # "skip" or "raise"
    threshold: float | None = None
    checks_values: bool = False  # loosely enough to pass a coarse output


@dataclass(frozen=True)
class Name:
    """Stands for a class, or with `size` for one of its cases."""

    module: str
    bench: str
    size: int | None
    is_escaped: bool

    def __str__(self) -> str:
        text = f"{self.module}.{self.bench}" + (f".track_cost({self.size})" if self.size else "")
        return re.escape(text) if self.is_escaped else text

    def covers(self, bench: str, size: int) -> bool:
        return bench == f"{self.module}.{self.bench}" and self.size in (None, size)


@dataclass
class Project:
    kernels: dict[str, Kernel]
    benches: dict[str, Bench]  # by the kernel that they were written for
    helpers: list[str] = field(default_factory=list)
    folder: str = "benchmarks"
    renamed: dict[str, str] = field(default_factory=dict)
    quarantine: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # modules, by a regular expression
    accepted_names: list[Name] = field(default_factory=list)
    thresholds: dict[Name, float] = field(default_factory=dict)
    pin: int = 1
    broken_by_pin: list[str] = field(default_factory=list)  # kernels, at any commit
    prose: dict[str, int] = field(default_factory=dict)  # the edition of each file
    is_built: bool = False
    has_debug_build: bool = False  # of the commit before, left on the machine
