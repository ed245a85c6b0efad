"""Describes matrices to Hopper's copy engine."""

import ctypes
import functools
from collections.abc import Callable

from cuda.bindings import driver

from llm_kernels._cuda_kernel import checked, driver_library, primary_context

MAP_BYTES = 128
NO_MAP = bytes(MAP_BYTES)
_MAP_ALIGNMENT = 64
_ADDRESSES_REMEMBERED = 512
_ELEMENTS = {
    1: driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_UINT16,
}
# By the bytes in a row of the box. gemm.cu follows the same rule.
_SWIZZLES = {
    128: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
    64: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_64B,
}
_FETCHES = {
    128: driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    256: driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
}


def operand_maps(
    size: tuple[int, int], stride: int, box: tuple[int, int], device: int, fetch_bytes: int = 128
) -> Callable[[int], bytes]:
    """Two maps of a matrix of bytes: for whole boxes, and for the rows that they leave over."""
    whole, rest = (
        tensor_maps(size, stride, (rows, box[1]), 1, device, fetch_bytes)
        if 0 < rows <= size[0]
        else lambda _: NO_MAP
        for rows in (box[0], size[0] % box[0])
    )
    return functools.lru_cache(_ADDRESSES_REMEMBERED)(lambda at: whole(at) + rest(at))


def tensor_maps(
    size: tuple[int, int],
    stride: int,
    box: tuple[int, int],
    element_bytes: int,
    device: int,
    fetch_bytes: int = 128,
) -> Callable[[int], bytes]:
    """A function from a matrix's address to its map. Sizes are (rows, columns), in elements.

    Boxes may reach past the matrix: those elements load as zeros, and are not stored.
    """
    # Through ctypes, so that a new address costs one call with arguments that are already built.
    encode = driver_library().cuTensorMapEncodeTiled
    no_swizzle = driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE
    element = int(_ELEMENTS[element_bytes])
    layout = (
        (ctypes.c_uint64 * 2)(*reversed(size)),
        (ctypes.c_uint64 * 1)(stride * element_bytes),
        (ctypes.c_uint32 * 2)(*reversed(box)),
        (ctypes.c_uint32 * 2)(1, 1),
        int(driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
        int(_SWIZZLES.get(box[1] * element_bytes, no_swizzle)),
        int(_FETCHES[fetch_bytes]),
        int(driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
    )
    roomy_buffer = ctypes.c_char * (MAP_BYTES + _MAP_ALIGNMENT)

    @functools.lru_cache(maxsize=_ADDRESSES_REMEMBERED)
    def map_at(address: int) -> bytes:
        buffer = roomy_buffer()
        start = -ctypes.addressof(buffer) % _MAP_ALIGNMENT
        arguments = ctypes.byref(buffer, start), element, 2, ctypes.c_void_p(address), *layout
        if encode(*arguments):
            # This thread may have no context yet.
            with primary_context(device):
                checked((driver.CUresult(encode(*arguments)),))
        return buffer.raw[start : start + MAP_BYTES]

    return map_at
