"""Tiles an RMSNorm problem for rmsnorm.cu and launches it."""

import functools
import struct
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels._integers import ceil_div
from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._nvrtc import ELEMENTS, defines_of
from llm_kernels._overlap import overlaps_on
from llm_kernels.rmsnorm._problem import Launcher, Problem

SOURCE = Path(__file__).with_name("rmsnorm.cu")

# `Arguments` in the source: four pointers, then what is the same on every call.
_pack_arguments = struct.Struct("4Q16s").pack
_pack_quantized_arguments = struct.Struct("4Q16s2Q").pack
_pack_constants = struct.Struct("2Iif").pack
_WARP = 32
_MOST_THREADS = 1024
_MOST_HELD_ACCESSES = 4 * _MOST_THREADS
_LARGEST_CLUSTER = 8
_BYTES_OF_A_SMALL_BLOCK = 8192
_LONG_QUEUE = 24  # rows for each multiprocessor
# Beyond this, marking the rows as streaming was measured to cost more than it gains.
_MOST_STREAMED_BYTES = 24 * 2**20
_SHORT_ROW_BLOCK = 256
_REGISTERS_PER_MULTIPROCESSOR = 65536


class Tiling(NamedTuple):
    """The source's definitions; its header explains them."""

    element: str
    hidden: int
    width: int
    threads: int
    rows: int
    cluster: int
    held: int
    resident: int
    fused: int
    streaming: int
    quantized: int
    ahead: int


def tiling(problem: Problem) -> Tiling:
    """As many rows at once as the registers allow.

    Rows that must wait for a multiprocessor cost a second trip to memory, about a microsecond.
    """
    accesses = problem.hidden // problem.width
    rows_each = problem.rows / problem.multiprocessors
    cluster = _blocks_per_row(problem, rows_each)
    share, rows_each = ceil_div(accesses, cluster), rows_each * cluster
    threads = _threads_per_row(share, rows_each, problem, cluster)
    rows = _SHORT_ROW_BLOCK // threads if threads <= _WARP else 1
    held = ceil_div(share, threads) if share <= _MOST_HELD_ACCESSES else 0

    resident = 1
    if held and rows == 1 and rows_each > (1 if problem.fused else 2):
        # Each access needs four registers for either operand; the rest is addresses and sums.
        registers = 32 if held <= 2 else 64
        resident = _REGISTERS_PER_MULTIPROCESSOR // (threads * registers)
    row = ELEMENTS[problem.dtype], problem.hidden, problem.width
    is_small = problem.rows * problem.hidden * problem.dtype.itemsize <= _MOST_STREAMED_BYTES
    flags = int(problem.fused), int(is_small), int(problem.quantized)
    # With a residual, memory is busy anyway, and fetching ahead was measured to cost up to 30%.
    is_queued = problem.quantized and problem.width > 1 and 1 < resident < rows_each
    ahead = resident * problem.multiprocessors if is_queued and not problem.fused else 0
    return Tiling(*row, threads * cluster, rows, cluster, held, resident, *flags, ahead)


def _blocks_per_row(problem: Problem, rows_each: float) -> int:
    """Many small blocks on a multiprocessor keep memory busier than a few large ones."""
    accesses = problem.hidden // problem.width
    is_too_long = accesses > _LARGEST_CLUSTER * _MOST_HELD_ACCESSES
    if not problem.has_clusters or problem.quantized or is_too_long:
        return 1
    row_bytes = problem.hidden * problem.dtype.itemsize
    if accesses > _MOST_HELD_ACCESSES or (
        row_bytes > 3 * _BYTES_OF_A_SMALL_BLOCK and rows_each > 1
    ):
        return 4 if accesses * VECTOR_BYTES <= 4 * _BYTES_OF_A_SMALL_BLOCK else _LARGEST_CLUSTER
    return 2 if row_bytes >= 2 * _BYTES_OF_A_SMALL_BLOCK and rows_each > _LONG_QUEUE else 1


def _threads_per_row(accesses: int, rows_each: float, problem: Problem, cluster: int) -> int:
    if accesses <= _WARP:
        return 1 << (accesses - 1).bit_length()
    per_thread, fused = 2, problem.fused
    is_crowded = fused and cluster == 1 and rows_each > 1
    if problem.quantized and rows_each > 2 and accesses >= 256:
        # Every thread repeats the two reductions and the divisions, so fewer do less work.
        per_thread = 4
    elif cluster > 2 or (is_crowded and accesses > (512 if rows_each > _LONG_QUEUE else 640)):
        per_thread = 4
    elif is_crowded and accesses > 512 and rows_each > 2:
        # Only with four warps, each thread holding five accesses, do eight such rows fit at once.
        return 4 * _WARP
    elif not fused and accesses <= 512 and rows_each <= 1:
        per_thread = 1
    return min(ceil_div(accesses, per_thread * _WARP) * _WARP, _MOST_THREADS)


def launcher(problem: Problem) -> Launcher:
    tiles = tiling(problem)
    blocks = ceil_div(problem.rows, tiles.rows) * tiles.cluster
    threads = tiles.threads // tiles.cluster * tiles.rows
    kernel = _kernel(tiles, problem.device.index)
    launch_kernel = kernel.launcher(blocks, threads, overlaps_on(problem.device))
    strides = problem.x_stride // tiles.width, problem.residual_stride // tiles.width
    constants = _pack_constants(*strides, problem.rows, problem.eps)

    def launch(
        out: Tensor, x: Tensor, residual: Tensor, weight: Tensor,
        out_at: int, x_at: int, residual_at: int, weight_at: int,
    ) -> None:  # fmt: skip
        launch_kernel(_pack_arguments(out_at, x_at, residual_at, weight_at, constants))

    def launch_quantized(
        out: Tensor | None, x: Tensor, residual: Tensor, weight: Tensor, xq: Tensor, scale: Tensor
    ) -> None:
        out_at = 0 if out is None else out.data_ptr()
        read = x.data_ptr(), residual.data_ptr(), weight.data_ptr()
        launch_kernel(
            _pack_quantized_arguments(out_at, *read, constants, xq.data_ptr(), scale.data_ptr())
        )

    return launch_quantized if problem.quantized else launch


@functools.cache
def _kernel(tiles: Tiling, device: int) -> CudaKernel:
    return CudaKernel(SOURCE, "rms_norm", defines_of(tiles), device)
