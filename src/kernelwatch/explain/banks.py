"""Finds bank conflicts in shared memory from the machine code alone."""

from collections.abc import Sequence

import numpy as np

from kernelwatch.explain.arithmetic import Integers
from kernelwatch.explain.lanes import UNKNOWN, WARP, ThreadBlock, Threads, matrices_of
from kernelwatch.explain.sass import Instruction

# Shared memory serves this many bytes at once, from 32 banks.
_ROW_BYTES = 128
_MATRIX_ACCESSES = ("LDSM", "STSM")
_ACCESSES = ("LDS", "STS", "ATOMS", *_MATRIX_ACCESSES)


def bank_conflicts(
    listing: Sequence[Instruction], block_shape: Sequence[int]
) -> list[tuple[int, Instruction]]:
    """Lists the accesses whose addresses can be worked out, each with its worst conflict's ways."""
    if not any(each.operation in _ACCESSES for each in listing):
        return []
    block, found = ThreadBlock(block_shape, listing), []
    for instruction, threads in block.follow():
        if instruction.operation not in _ACCESSES:
            continue
        width = max(instruction.bits // 8, 4)
        if instruction.operation in _MATRIX_ACCESSES:
            # Eight threads name the rows of each matrix.
            width = 16
            threads = threads & (np.arange(len(threads)) % WARP < 8 * matrices_of(instruction))
        address = block.address(next(each for each in instruction.operands if "[" in each))
        if threads.any() and (address.certainty[0][threads] != UNKNOWN).all():
            ways = {_ways(each, threads, width) for each in address.numbers}
            # Otherwise it depends on an argument.
            if len(ways) == 1:
                found.append((ways.pop(), instruction))
    return found


def _ways(addresses: Integers, threads: Threads, width: int) -> int:
    """Wide accesses are served half or a quarter of a warp at a time. Equal ones share a turn."""
    together = _ROW_BYTES // width
    group = np.arange(len(threads))[threads] // together
    distinct = np.unique(np.stack([group, addresses[threads] // width]), axis=1)
    return int(np.bincount(distinct[0] * together + distinct[1] % together).max())
