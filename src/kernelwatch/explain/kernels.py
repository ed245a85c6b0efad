"""All that `explain` finds out: the two sides, and their kernels in pairs."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from kernelwatch.compare.launches import Match, matched
from kernelwatch.explain.banks import bank_conflicts
from kernelwatch.explain.diff import Diff, diff
from kernelwatch.explain.occupancy import Occupancy, occupancy
from kernelwatch.explain.sass import Instruction, NotDisassembled, disassemble
from kernelwatch.explain.sources import SourceFiles
from kernelwatch.model.case import Case
from kernelwatch.model.grouping import grouped
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Launch, Record

MOST_KERNELS = 8
_MEMORY_ACCESSES = {"LDG", "STG", "LDGSTS", "LD", "ST", "LDS", "STS", "LDL", "STL"}


@dataclass(frozen=True)
class Observation:
    record: Record  # of one timed process
    inspection: Inspection
    sources: SourceFiles

    def time(self, metric: str) -> float | None:
        values = self.record.values.get(metric) if self.record.method else None
        return statistics.median(values) if values else None


@dataclass
class Kernel:
    launch: Launch
    side: Observation
    listing: list[Instruction] = field(default_factory=list)
    unlisted: str | None = None  # why there is no listing
    counters: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, launch: Launch, side: Observation) -> "Kernel":
        if (code := side.inspection.machine_code.get(str(launch.code))) is None:
            return cls(launch, side, unlisted="its machine code could not be identified")
        try:
            return cls(launch, side, disassemble(code))
        except NotDisassembled as error:
            return cls(launch, side, unlisted=str(error))

    @property
    def symbol(self) -> str | None:
        code = self.side.inspection.machine_code.get(str(self.launch.code))
        return code.symbol if code else None

    @property
    def occupancy(self) -> Occupancy | None:
        room = self.side.inspection.multiprocessor
        return occupancy(self.launch, room) if room else None

    @cached_property
    def mix(self) -> Counter[str]:
        """Counts each operation in the code. Loads and stores go by their width."""
        return Counter(
            f"{each.operation}.{each.bits}"
            if each.operation in _MEMORY_ACCESSES
            else each.operation
            for each in self.listing
        )

    @cached_property
    def worst_conflict(self) -> tuple[int, Instruction] | None:
        found = bank_conflicts(self.listing, self.launch.block)
        return max(found, key=lambda pair: pair[0], default=None)


@dataclass(frozen=True)
class KernelPair:
    match: Match
    before: Kernel | None
    after: Kernel | None

    @property
    def name(self) -> str:
        return self.match.launch.short_name

    @property
    def sides(self) -> tuple[Kernel | None, Kernel | None]:
        return self.before, self.after

    @cached_property
    def diff(self) -> Diff | None:
        """There is one only if the code changed and both sides could be listed."""
        old, new = (kernel.listing if kernel else [] for kernel in self.sides)
        return diff(old, new) if self.match.code_changed and old and new else None


@dataclass
class Explanation:
    case: Case
    base: str
    head: str | None  # None: the working tree
    gpu: str
    before: Observation
    after: Observation
    notes: list[str] = field(default_factory=list)

    @cached_property
    def matches(self) -> list[Match]:
        return matched(self.before.inspection.launches, self.after.inspection.launches)

    @cached_property
    def differing(self) -> list[Match]:
        """Returns one launch of each kernel that differs, the greatest change in time first."""
        differing = (each for each in self.matches if each.differs)
        return _one_each(sorted(differing, key=lambda each: -abs(each.growth)))

    @cached_property
    def kernels(self) -> list[KernelPair]:
        """The kernels that differ are worth a closer look, or else the one that moved most."""
        kernels = [each for each in self.matches if not each.launch.is_transfer]
        chosen = [each for each in self.differing if not each.launch.is_transfer]
        chosen = chosen or sorted(kernels, key=lambda each: -abs(each.growth))[:1]
        return [
            KernelPair(
                each,
                Kernel.of(each.before, self.before) if each.before else None,
                Kernel.of(each.after, self.after) if each.after else None,
            )
            for each in chosen[:MOST_KERNELS]
        ]


def _one_each(matches: Iterable[Match]) -> list[Match]:
    def kernels(match: Match) -> tuple[object, ...]:
        return tuple(each and (each.name, each.code) for each in (match.before, match.after))

    return [group[0] for group in grouped(matches, kernels).values()]
