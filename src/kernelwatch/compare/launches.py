"""Matches the launches of a call at two commits, and says how a matched pair differs."""

import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from kernelwatch.model.record import Launch, Record

# Strictest first, so that an added launch does not shift its namesakes against each other.
_MATCH_KEYS: tuple[Callable[[Launch], Hashable], ...] = (
    lambda each: (each.name, each.code, each.grid),
    lambda each: each.name,
)


@dataclass(frozen=True)
class Match:
    """A launch at two commits. One side is None if it was added or dropped."""

    before: Launch | None
    after: Launch | None

    @property
    def launch(self) -> Launch:
        either = self.after or self.before
        assert either is not None
        return either

    @property
    def code_changed(self) -> bool:
        old, new = (each and each.code for each in (self.before, self.after))
        return bool(old and new and old != new)

    @property
    def is_identified(self) -> bool:
        return all(each.code or each.is_transfer for each in (self.before, self.after) if each)

    @property
    def differs(self) -> bool:
        old, new = self.before, self.after
        return not (old and new) or self.code_changed or any(resource_differences(old, new))

    @property
    def growth(self) -> float:
        """Returns the seconds gained, or zero where there are no times."""
        old, new = (each.seconds if each else 0.0 for each in (self.before, self.after))
        return 0.0 if old is None or new is None else new - old


def matched(before: Sequence[Launch], after: Sequence[Launch], level: int = 0) -> list[Match]:
    """Pairs the launches up, in the order of the call."""
    if level == len(_MATCH_KEYS):
        pairs = zip(before, after, strict=False)
        if len(before) == len(after) and all(a.is_transfer == b.is_transfer for a, b in pairs):
            return list(map(Match, before, after))
        return [*(Match(each, None) for each in before), *(Match(None, each) for each in after)]
    if [each.name for each in before] == [each.name for each in after]:
        return list(map(Match, before, after))
    old, new = (list(map(_MATCH_KEYS[level], side)) for side in (before, after))
    # The matcher would slide a run of equal launches along itself, and takes long over one.
    start = _common_start(old, new)
    end = _common_start(old[start:][::-1], new[start:][::-1])
    found = list(map(Match, before[:start], after[:start]))
    middles = old[start : len(old) - end], new[start : len(new) - end]
    for kind, *bounds in SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
        a, b, c, d = (start + each for each in bounds)
        if kind == "equal":
            found += map(Match, before[a:b], after[c:d])
        else:
            found += matched(before[a:b], after[c:d], level + 1)
    return found + list(map(Match, before[len(old) - end :], after[len(new) - end :]))


def launches_differ(before: Record | None, after: Record | None) -> bool:
    """Compares all that the evidence shows, so it needs no signature."""
    if not (before and after and before.launches and after.launches):
        return False
    return any(each.differs for each in matched(before.launches, after.launches))


def _common_start(first: Sequence[Hashable], second: Sequence[Hashable]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, first, second)))


def resource_differences(old: Launch, new: Launch) -> Iterator[str]:
    if old.registers != new.registers:
        yield f"registers {old.registers} -> {new.registers}"
    if old.spill_bytes != new.spill_bytes and None not in (old.spill_bytes, new.spill_bytes):
        if old.spill_bytes and new.spill_bytes:
            yield f"spills {old.spill_bytes} -> {new.spill_bytes} B"
        else:
            yield f"now spills {new.spill_bytes} B" if new.spill_bytes else "no longer spills"
    if old.shared_bytes != new.shared_bytes:
        yield f"shared memory {old.shared_bytes} -> {new.shared_bytes} B"
    yield from shape_differences(old, new)


def shape_differences(old: Launch, new: Launch) -> Iterator[str]:
    for name, first, second in (("grid", old.grid, new.grid), ("block", old.block, new.block)):
        if first != second:
            yield f"{name} {extent(first)} -> {extent(second)}"
    # Only a launch that was traced has its attributes listed.
    if old.attributes != new.attributes and all(k.code or k.attributes for k in (old, new)):
        was, now = (", ".join(each.attributes) or "none" for each in (old, new))
        yield f"{'size' if new.is_transfer else 'attributes'} {was} -> {now}"


def extent(dimensions: Sequence[int]) -> str:
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1") or "none"
