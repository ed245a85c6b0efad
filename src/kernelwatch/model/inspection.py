"""What a traced call launched, and the signature that follows from it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kernelwatch.model.grouping import grouped
from kernelwatch.model.limits import MOST_LAUNCHES_IN_ORDER, MOST_NAME_CHARACTERS
from kernelwatch.model.record import Launch, Record

UNTIMED_LAUNCHES = "a traced call made launches that its timer did not see"
HASH_CHARACTERS = 16
# A launch gets this many even if its kernel needs fewer, and CUPTI reports what it got.
_FEWEST_REGISTERS = 16


@dataclass(frozen=True)
class MachineCode:
    """Where a kernel's instructions lie."""

    symbol: str
    symbol_index: int
    cubin: bytes = field(repr=False)


@dataclass(frozen=True)
class Multiprocessor:
    """What the blocks that run together on one must share."""

    threads: int
    blocks: int
    registers: int
    shared_bytes: int
    reserved_shared_bytes: int  # of each block


@dataclass(frozen=True)
class Inspection:
    launches: tuple[Launch, ...] = ()
    unknown: str | None = None  # why they make no signature
    other_ranks: tuple[tuple[Launch, ...], ...] = ()
    machine_code: dict[str, MachineCode] = field(default_factory=dict)  # by a launch's `code`
    multiprocessor: Multiprocessor | None = None
    uses_other_streams: bool = False  # than torch's current one; known only for the events timer

    @property
    def signature(self) -> str | None:
        """It leaves names out, since a kernel that was only renamed is the same machine code."""
        if self.unknown or not self.launches:
            return None
        ranks = [
            [(k.code or k.name, k.grid, k.block, k.registers, k.shared_bytes, k.attributes)
             for k in launches]
            for launches in (self.launches, *self.other_ranks)
        ]  # fmt: skip
        return hashlib.sha256(repr(ranks).encode()).hexdigest()[:HASH_CHARACTERS]


def signed(record: Record, inspection: Inspection) -> Record:
    unknown, launches = inspection.unknown, inspection.launches
    if _was_partly_timed(record, inspection):
        return replace(record, signature=None, no_signature=UNTIMED_LAUNCHES)
    if record.method is None:
        launches = _kernels_only(launches)
    elif record.method != "graph":
        launches = _brief(launches)
    elif _outline(launches) != _outline(record.launches or ()):
        # An autotuner, say, has chosen differently in the two processes.
        unknown = unknown or "the traced process launched other kernels than the timed one"
        launches = ()
    signature = None if unknown else inspection.signature
    if record.signature not in (None, signature):
        # A second look, for the times, adds nothing if it saw something else.
        return record
    return replace(
        record, launches=launches or record.launches, signature=signature, no_signature=unknown
    )


def _was_partly_timed(record: Record, inspection: Inspection) -> bool:
    """The graph and events timers see one stream, and the host timer is for no launch at all."""
    if not inspection.launches:
        # A trace that failed does not take back what an earlier one showed.
        return record.no_signature == UNTIMED_LAUNCHES
    if record.method == "graph":
        return _outline(inspection.launches) > _outline(record.launches or ())
    return record.method == "host" or (record.method == "events" and inspection.uses_other_streams)


def _outline(launches: Sequence[Launch]) -> Counter[tuple[object, ...]]:
    """Keeps only what a graph tells of its launches."""
    return Counter(
        (k.name, k.grid, k.block, max(k.registers, _FEWEST_REGISTERS), k.shared_bytes)
        for k in launches
    )


def _kernels_only(launches: Sequence[Launch]) -> tuple[Launch, ...]:
    """Most of what a `track_` method launches is its own arithmetic, and has no time to explain."""
    kernels = Counter(Launch(each.short_name, code=each.code) for each in launches if each.code)
    return tuple(replace(kernel, count=count) for kernel, count in kernels.items())


def _brief(launches: Sequence[Launch]) -> tuple[Launch, ...]:
    """A training step launches a few dozen kernels, with very long names, thousands of times."""
    launches = [replace(each, name=each.name[:MOST_NAME_CHARACTERS]) for each in launches]
    if len(launches) <= MOST_LAUNCHES_IN_ORDER:
        return tuple(launches)
    return tuple(
        replace(launch, count=len(own), seconds=round(sum(e.seconds or 0 for e in own), 9) or None)
        for launch, own in grouped(launches, lambda each: replace(each, seconds=None)).items()
    )
