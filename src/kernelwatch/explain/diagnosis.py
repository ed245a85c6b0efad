"""Says in sentences how one kernel changed, the likeliest cause of a slowdown first."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernelwatch.compare.launches import shape_differences
from kernelwatch.explain.counters import STALLED
from kernelwatch.explain.diff import Diff
from kernelwatch.explain.kernels import Kernel, KernelPair
from kernelwatch.explain.sass import Instruction
from kernelwatch.model.units import counted

_KINDS = {
    "atomic instruction": r"ATOM[GS]?|REDG?",
    "barrier": r"BAR|MEMBAR|UCGABAR_WAIT",
    "tensor core instruction": r"\w+MMA",
    "double-precision instruction": r"D(ADD|MUL|FMA)",
}
_TRANSFERS = {"loads from": r"LDG|LDGSTS|LD", "stores to": r"STG|ST"}


def diagnosis(pair: KernelPair) -> list[str]:
    if pair.before is None or pair.after is None:
        return []
    change = _KernelChange(pair.before, pair.after, pair.diff)
    in_code = [*change.spills(), *change.in_the_listing()]
    return [*(in_code or change.in_general()), *change.in_the_launch(), *change.in_the_counters()]


@dataclass(frozen=True)
class _KernelChange:
    old: Kernel
    new: Kernel
    diff: Diff | None

    def spills(self) -> Iterator[str]:
        old, new = self.old.launch, self.new.launch
        was, now = old.spill_bytes or 0, new.spill_bytes or 0
        registers = f"{new.registers} registers"
        if old.registers != new.registers:
            registers += f" where it had {old.registers}"
        if now > was:
            more = f" (it was {was} B)" if was else ""
            where = self._where(_is(r"STL|LDL"))
            yield f"It now spills {now} B a thread to local memory{more}, with {registers}{where}."
        elif now < was:
            less = f"spills less, {now} B a thread for {was} B" if now else "no longer spills"
            yield f"It {less}, with {registers}."

    def in_the_listing(self) -> Iterator[str]:
        if self.diff is None:
            return
        for verb, pattern in _TRANSFERS.items():
            yield from self._widths(verb, _is(pattern))
        yield from self._conflicts()
        for kind, pattern in _KINDS.items():
            was, now = (sum(map(_is(pattern), each.listing)) for each in (self.old, self.new))
            if was != now:
                where = self._where(_is(pattern)) if now > was else ""
                yield f"It has {counted(now, kind)} where it had {was or 'none'}{where}."

    def in_general(self) -> Iterator[str]:
        if self.diff is None:
            return
        if not self.diff.hunks:
            yield (
                "Its instructions read the same, so the change is in their scheduling or register "
                "allocation, in constant data, or in a function that it calls."
            )
        elif self.diff.has_numbers:
            yield "It has the same instructions, but other registers or jumps connect them."
        else:
            added, gone = (len(self.diff.instructions(sign)) for sign in ("+", "-"))
            yield (
                f"It has {counted(len(self.new.listing), 'instruction')} where it had "
                f"{len(self.old.listing)}: {added} new or moved, and {gone} gone or moved"
                f"{self._where(lambda _: True)}."
            )

    def in_the_launch(self) -> Iterator[str]:
        old, new = self.old.launch, self.new.launch
        if changes := list(shape_differences(old, new)):
            yield f"It is launched differently: {', '.join(changes)}."
        was, now = self.old.occupancy, self.new.occupancy
        if was and now and was.share != now.share:
            way = "falls" if now.share < was.share else "rises"
            shares = f"from {was.share:.0%} to {now.share:.0%}"
            yield f"Its occupancy {way} {shares}, limited by {now.limited_by}."

    def in_the_counters(self) -> Iterator[str]:
        old, new = self.old.counters, self.new.counters
        if stalls := [name for name in old if name.startswith(STALLED) and name in new]:
            most = max(stalls, key=lambda name: abs(new[name] - old[name]))
            yield (
                f'The stall that moved most is "{most.removeprefix(STALLED)}", from '
                f"{old[most]:g} to {new[most]:g} cycles an instruction."
            )

    def _widths(self, verb: str, is_access: Callable[[Instruction], bool]) -> Iterator[str]:
        old, new = (
            Counter(each.bits for each in kernel.listing if is_access(each))
            for kernel in (self.old, self.new)
        )
        gone, come = old - new, new - old
        if not (gone and come):
            return
        was, now = (max(each, key=lambda bits: bits * each[bits]) for each in (gone, come))
        where = self._where(lambda each: is_access(each) and each.bits == now)
        yield (
            f"Its {verb} global memory are {'narrower' if now < was else 'wider'}: "
            f"{come[now]} of {now} bits in place of {gone[was]} of {was} bits{where}."
        )

    def _conflicts(self) -> Iterator[str]:
        old, new = self.old.worst_conflict, self.new.worst_conflict
        if new and new[0] > (old[0] if old else 1):
            ways, access = new
            verb = "load" if access.operation.startswith("LD") else "store"
            line = self.new.side.sources.line_of(access)
            text = f"A shared-memory {verb} has a {ways}-way bank conflict"
            if old:
                text += f", where the worst was {old[0]}-way" if old[0] > 1 else " that is new"
            yield f"{text} ({line})." if line else f"{text}."
        elif old and new and new[0] < old[0]:
            rest = f"is now {new[0]}-way" if new[0] > 1 else "is gone"
            yield f"Its {old[0]}-way bank conflict in shared memory {rest}."

    def _where(self, is_meant: Callable[[Instruction], bool]) -> str:
        """Names the source line that has the most of such new instructions."""
        added = filter(is_meant, self.diff.instructions("+") if self.diff else ())
        lines = Counter(filter(None, map(self.new.side.sources.line_of, added)))
        if not lines:
            return ""
        line = lines.most_common(1)[0][0]
        return f" (above all at {line})" if len(lines) > 1 else f" ({line})"


def _is(pattern: str) -> Callable[[Instruction], bool]:
    return lambda instruction: bool(re.fullmatch(pattern, instruction.operation))
