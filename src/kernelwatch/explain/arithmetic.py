"""Emulates the integer instructions that compute addresses."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from kernelwatch.explain.sass import Instruction

Integers = NDArray[np.int64]  # each of 32 bits
MASK = 2**32 - 1
_COMPARISONS = {
    "LT": np.less, "LE": np.less_equal, "EQ": np.equal,
    "NE": np.not_equal, "GE": np.greater_equal, "GT": np.greater,
}  # fmt: skip
_JOINS = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


def result_of(instruction: Instruction, sources: Sequence[Integers]) -> Integers | None:
    """Returns None for an instruction that is not emulated, such as one that takes a carry."""
    # The uniform datapath has the same instructions, behind a U.
    operation = instruction.operation.removeprefix("U")
    modifiers = instruction.modifiers
    if (operation, len(sources)) not in _OPERATIONS or {"X", "EX"} & set(modifiers):
        return None
    return _OPERATIONS[operation, len(sources)](modifiers, *sources)


def _typed(modifiers: list[str], number: Integers) -> Integers:
    return number if "U32" in modifiers else (number ^ 2**31) - 2**31


def _multiply_add_high(
    modifiers: list[str], a: Integers, b: Integers, low: Integers, high: Integers
) -> Integers:
    return _typed(modifiers, a) * _typed(modifiers, b) + (high << 32 | low) >> 32


def _scaled_add(modifiers: list[str], a: Integers, b: Integers, *rest: Integers) -> Integers:
    *upper, shift = rest
    if "HI" not in modifiers:
        return (a << shift) + b
    whole = (upper[0] << 32 | a) if upper else _typed([], a)
    return (whole << shift >> 32) + b


def _funnel_shift(modifiers: list[str], low: Integers, by: Integers, high: Integers) -> Integers:
    width = 64 if {"U64", "S64"} & set(modifiers) else 32
    by = by % width if "W" in modifiers else np.minimum(by, min(width, 63))
    whole = high << 32 | low
    if "L" in modifiers:
        whole = whole << by
    elif {"S32", "S64"} & set(modifiers):
        whole = whole >> by
    else:
        whole = (whole.astype(np.uint64) >> by.astype(np.uint64)).astype(np.int64)
    return whole >> 32 if "HI" in modifiers else whole


def _logic(_: list[str], a: Integers, b: Integers, c: Integers, *rest: Integers) -> Integers:
    result = np.zeros_like(a)
    for row in (row for row in range(8) if rest[0].flat[0] >> row & 1):
        result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def _compare(modifiers: list[str], a: Integers, b: Integers, other: Integers) -> Integers | None:
    comparison, join = _COMPARISONS.get(modifiers[0]), _JOINS.get(modifiers[-1])
    if comparison is None or join is None or "64" in "".join(modifiers):
        return None
    holds = comparison(_typed(modifiers, a), _typed(modifiers, b))
    return np.asarray(join(holds.astype(np.int64), other))


def _least_or_most(modifiers: list[str], a: Integers, b: Integers, is_least: Integers) -> Integers:
    return np.where((_typed(modifiers, a) < _typed(modifiers, b)) == (is_least != 0), a, b)


def _extend(modifiers: list[str], a: Integers, bits: Integers) -> Integers:
    low, sign = a & (1 << bits) - 1, 1 << bits >> 1
    return low if "U32" in modifiers else (low ^ sign) - sign


def _permute(modifiers: list[str], a: Integers, choice: Integers, b: Integers) -> Integers | None:
    if modifiers:
        return None
    result = np.zeros_like(a)
    for place in range(4):
        nibble = choice >> 4 * place
        byte = (b << 32 | a) >> 8 * (nibble & 7) & 255
        # A nibble's top bit asks for the byte's sign instead.
        result |= np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * place
    return result


# By name and number of sources.
_OPERATIONS: dict[tuple[str, int], Callable[..., Integers | None]] = {
    ("IADD3", 3): lambda _, a, b, c: a + b + c,
    ("IADD", 2): lambda _, a, b: a + b,
    ("VIADD", 2): lambda _, a, b: a + b,
    ("IMAD", 3): lambda _, a, b, c: a * b + c,
    ("IMAD", 4): _multiply_add_high,
    ("IABS", 1): lambda _, a: np.abs(_typed([], a)),
    ("LEA", 3): _scaled_add,
    ("LEA", 4): _scaled_add,
    ("SHF", 3): _funnel_shift,
    ("LOP3", 5): _logic,
    ("ISETP", 3): _compare,
    ("SEL", 3): lambda _, a, b, is_first: a * is_first + b * (1 - is_first),
    ("IMNMX", 3): _least_or_most,
    ("VIMNMX", 3): _least_or_most,
    ("SGXT", 2): _extend,
    ("PRMT", 3): _permute,
}
