"""Works out how many of a launch's blocks fit on a multiprocessor at once."""

import math
from typing import NamedTuple

from kernelwatch.model.inspection import Multiprocessor
from kernelwatch.model.record import Launch

# The units in which the hardware hands them out, from Ampere on.
_WARP, _REGISTER_UNIT, _SHARED_UNIT, _QUARTERS = 32, 256, 128, 4


class Occupancy(NamedTuple):
    blocks: int
    share: float  # of the threads that it could hold
    limited_by: str


def occupancy(launch: Launch, sm: Multiprocessor) -> Occupancy:
    threads = _rounded_up(math.prod(launch.block), _WARP)
    warp_registers = _rounded_up(max(launch.registers, 1) * _WARP, _REGISTER_UNIT)
    warps = sm.registers // _QUARTERS // warp_registers * _QUARTERS
    shared = _rounded_up(launch.shared_bytes + sm.reserved_shared_bytes, _SHARED_UNIT)
    limits = {
        "threads": sm.threads // threads,
        "the number of blocks": sm.blocks,
        "registers": warps * _WARP // threads,
        "shared memory": sm.shared_bytes // max(shared, 1),
    }
    tightest = min(limits, key=limits.__getitem__)
    return Occupancy(limits[tightest], limits[tightest] * threads / sm.threads, tightest)


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
