"""Gives a case's tensors the same places in GPU memory, whatever ran before it.

Where a kernel's inputs and outputs lie relative to each other changes its time by up to 4%. torch's
allocator hands out whatever earlier cases left behind, and at a regular stride, so that every
instance of a case has the same luck. Here each case starts afresh in one block of memory, and
irregular gaps let the luck average out over its instances.
"""

import ctypes
import random

import torch
from cuda.bindings import driver

from kernelwatch.worker.cuda.rotation import l2_bytes, memory_bytes

# A rotation's inputs, outputs, spare copies and gaps.
_L2_MULTIPLE, _MOST_OF_MEMORY = 160, 0.1
_PAGE, _GAP_PAGES = 2**21, 4
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)


class Arena:
    """Supplies the segments of torch's memory pools. Make it before anything else is allocated."""

    def __init__(self) -> None:
        size = int(min(_L2_MULTIPLE * l2_bytes(), _MOST_OF_MEMORY * memory_bytes()))
        self._start = _from_driver(size) or 0
        self._end = self._start and self._start + size
        self._segments: dict[int, int] = {}  # the size of each, by its address
        # torch keeps only their addresses.
        self._callbacks = _Allocate(self._allocate), _Free(self._free)
        addresses = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in self._callbacks)
        self._allocator = torch._C._cuda_customAllocator(*addresses)
        self.rewind()

    @property
    def is_empty(self) -> bool:
        return not self._segments

    def new_pool(self) -> torch.cuda.MemPool:
        return torch.cuda.MemPool(self._allocator)

    def rewind(self) -> None:
        self._next, self._chance = self._start, random.Random(0)
        self._left_behind = sorted(self._segments.items())

    def _allocate(self, size: int, device: int, stream: int) -> int | None:
        address = self._next + _PAGE * self._chance.randrange(_GAP_PAGES)
        for start, length in self._left_behind:
            if start < address + size and address < start + length:
                address = start + length
        if address + size > self._end:
            return _from_driver(size)
        self._next, self._segments[address] = address + size, size
        return address

    def _free(self, address: int, size: int, device: int, stream: int) -> None:
        if self._segments.pop(address, None) is None:
            driver.cuMemFree(address)


def _from_driver(size: int) -> int | None:
    error, address = driver.cuMemAlloc(size)
    return None if error else int(address)
