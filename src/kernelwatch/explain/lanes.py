"""Works out the integers that each thread of a block holds, by following a listing once.

That is enough for most shared-memory addresses, which follow from the thread's index. A loop is
taken once, and what comes from memory stays unknown. Arguments are the same in every thread, so
two made-up values stand in for each.
"""

import contextlib
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernelwatch.explain.arithmetic import MASK, Integers, result_of
from kernelwatch.explain.sass import Instruction

EXACT, MADE_UP, UNKNOWN = range(3)
WARP = 32
_REGISTER, _PREDICATE = re.compile(r"(U?R)(\d+)"), re.compile(r"!?U?P[\dT]")
_ZEROS = {"RZ", "URZ", "SRZ", "SR_CgaCtaId", "SR_CTAID.X", "SR_CTAID.Y", "SR_CTAID.Z"}
_COPIES = {"S2R", "S2UR", "CS2R", "R2UR", "MOV", "UMOV", "LDC", "ULDC", "LDCU"}
Threads = NDArray[np.bool_]


@dataclass(frozen=True)
class Value:
    numbers: Integers  # a row for each set of made-up values, a column for each thread
    certainty: Integers


class ThreadBlock:
    def __init__(self, shape: Sequence[int], listing: Sequence[Instruction]) -> None:
        self._listing = listing
        x, y, z = shape
        index = np.arange(-(-x * y * z // WARP) * WARP)
        self._size = 2, len(index)
        given = {"SR_TID.X": index % x, "SR_TID.Y": index // x % y, "SR_TID.Z": index // (x * y)}
        given |= {"SR_LANEID": index % WARP, "PT": index * 0 + 1, "UPT": index * 0 + 1}
        # The block's shape is among the constants. It moved with Blackwell, which brought LDCU.
        start = 0x360 if any(each.operation == "LDCU" for each in listing) else 0
        for axis, side in enumerate(shape):
            given[f"c[0x0][{hex(start + 4 * axis)}]"] = index * 0 + side
        self._values = {name: self._value(each, EXACT) for name, each in given.items()}
        self._running: Threads = index < x * y * z
        self._waiting: dict[str, Threads] = {}
        self._passed: set[str] = set()

    def follow(self) -> Iterator[tuple[Instruction, Threads]]:
        """Yields each instruction before it takes effect, with the threads that may run it."""
        for instruction in self._listing:
            self._passed.update(instruction.labels)
            for label in instruction.labels:
                self._running = self._running | self._waiting.pop(label, False)
            guard = self.read(instruction.guard or "PT")
            is_sure = guard.certainty[0] == EXACT
            may_run = self._running & (~is_sure | (guard.numbers[0] != 0))
            yield instruction, may_run
            if instruction.operation in ("BRA", "EXIT"):
                self._leave(instruction, may_run, is_sure)
            elif may_run.any():
                for name, value in self._results(instruction).items():
                    old = self.read(name)
                    certainty = np.where(is_sure, value.certainty, UNKNOWN)
                    self._values[name] = Value(
                        np.where(may_run, value.numbers, old.numbers),
                        np.where(may_run, certainty, old.certainty),
                    )

    def read(self, operand: str) -> Value:
        if operand[0] in "-~!":
            inner = self.read(operand[1:])
            changed = {"-": -inner.numbers, "~": ~inner.numbers, "!": 1 - inner.numbers}
            return Value(changed[operand[0]] & MASK, inner.certainty)
        if operand in self._values:
            return self._values[operand]
        if operand in _ZEROS or re.fullmatch(r"0x[0-9a-f]{1,8}", operand):
            return self._value(int(operand, 16) if operand[0] == "0" else 0, EXACT)
        if re.fullmatch(r"c\[0x0\]\[0x\w+\]", operand):
            seed = zlib.crc32(operand.encode()) % 64
            return self._value(np.array([[128 * (seed + 1)], [2 * seed + 131]]), MADE_UP)
        return self._value(0, UNKNOWN)

    def address(self, operand: str) -> Value:
        """Evaluates an operand such as [R2.X4+UR4+0x10]."""
        terms = [term.partition(".X") for term in operand.strip("[]").split("+")]
        parts = [(self.read(name), int(scale or 1)) for name, _, scale in terms]
        total = np.sum([value.numbers * scale for value, scale in parts], axis=0)
        return Value(total & MASK, np.max([value.certainty for value, _ in parts], axis=0))

    def _leave(self, instruction: Instruction, may_run: Threads, is_sure: Threads) -> None:
        """Where it is unknown whether a thread branches, it takes both ways."""
        if target := re.search(r"`\((.+)\)", instruction.text):
            self._waiting[target[1]] = self._waiting.get(target[1], False) | may_run
            # A further operand is a further condition.
            if target[1] in self._passed or len(instruction.operands) > 1:
                return
        self._running = self._running & ~(may_run & is_sure)

    def _results(self, instruction: Instruction) -> dict[str, Value]:
        operands, unknown = instruction.operands, self._value(0, UNKNOWN)
        # Predicates that it sets come before or right after the register that it sets.
        results = {name: unknown for name in operands[:3] if re.fullmatch(r"U?P\d", name)}
        if instruction.operation.endswith("ISETP"):
            return results | {operands[0]: self._computed(instruction, operands[2:])}
        target, *rest = list(_without_leading_predicates(operands)) or [""]
        sources = list(_without_leading_predicates(rest))
        if instruction.operation == "LOP3" and operands[0] in results:
            value = self._computed(instruction, sources)
            results[operands[0]] = Value(np.sign(value.numbers), value.certainty)
        if instruction.bits == 256 and instruction.operation.startswith("LD"):
            # It fills two groups of four registers, and names the first of each.
            firsts = filter(_REGISTER.fullmatch, [target, *rest[:1]])
            return results | {r: unknown for each in firsts for r in (each, *_following(each, 3))}
        if _REGISTER.fullmatch(target):
            others = _following(target, _registers_written(instruction) - 1)
            results |= dict.fromkeys(others, unknown)
            results[target] = self._computed(instruction, sources)
            if "WIDE" in instruction.modifiers:
                # A division by a constant takes the upper half.
                upper = replace(instruction, opcode=instruction.opcode.replace("WIDE", "HI"))
                results[others[0]] = self._computed(upper, sources)
        return results

    def _computed(self, instruction: Instruction, operands: Sequence[str]) -> Value:
        if instruction.operation == "HFMA2" and list(operands[:2]) == ["-RZ", "RZ"]:
            # A way to load any 32 bits, written as two half-precision numbers.
            with contextlib.suppress(ValueError):
                high, low = np.array(operands[2:], float).astype(np.float16).view(np.uint16)
                return self._value(int(high) << 16 | int(low), EXACT)
        if not (sources := list(map(self.read, operands))):
            return self._value(0, UNKNOWN)
        if instruction.operation in _COPIES:
            return sources[0]
        if "HI" in instruction.modifiers and instruction.operation.endswith("IMAD"):
            sources.append(self.read(_upper_half(operands[2])))
        if instruction.opcode == "SHFL.IDX" and instruction.operands[-1] == "0x1f":
            value, lane = sources[:2]
            chosen = np.arange(self._size[1]) // WARP * WARP + lane.numbers % WARP
            numbers, certainty = (np.take_along_axis(a, chosen, 1) for a in vars(value).values())
            return Value(numbers, np.maximum(certainty, lane.certainty))
        computed = result_of(instruction, [each.numbers for each in sources])
        certainty = np.max([each.certainty for each in sources], axis=0)
        return self._value(0, UNKNOWN) if computed is None else Value(computed & MASK, certainty)

    def _value(self, numbers: Integers | int, certainty: int) -> Value:
        return Value(np.broadcast_to(numbers, self._size), np.broadcast_to(certainty, self._size))


def _without_leading_predicates(operands: Sequence[str]) -> Iterator[str]:
    return itertools.dropwhile(_PREDICATE.fullmatch, operands)


def _following(register: str, count: int) -> list[str]:
    found = _REGISTER.fullmatch(register)
    return [f"{found[1]}{int(found[2]) + step + 1}" for step in range(count)] if found else []


def _upper_half(operand: str) -> str:
    """Names the second register of the pair that starts at `operand`."""
    return next(iter(_following(operand, 1)), "RZ" if operand in _ZEROS else "unknown")


def _registers_written(instruction: Instruction) -> int:
    if instruction.operation == "LDSM":
        return matrices_of(instruction)
    is_pair = "WIDE" in instruction.modifiers or instruction.opcode == "CS2R"
    is_shift = instruction.operation.endswith("SHF")
    return 2 if is_pair else 1 if is_shift else max(instruction.bits // 32, 1)


def matrices_of(instruction: Instruction) -> int:
    return int(last) if (last := instruction.modifiers[-1]) in ("2", "4") else 1
