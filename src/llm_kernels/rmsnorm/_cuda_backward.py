"""Tiles RMSNorm's backward pass for backward.cu and backward_sum.cu, and launches them."""

import functools
import struct
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels._integers import ceil_div
from llm_kernels._nvrtc import ELEMENTS, defines_of
from llm_kernels.rmsnorm._problem import BackwardKernels, BackwardProblem

SOURCE = Path(__file__).with_name("backward.cu")
SUM_SOURCE = Path(__file__).with_name("backward_sum.cu")

# `Arguments` in the two sources.
_pack_arguments = struct.Struct("5Q2Iif").pack
_pack_sum_arguments = struct.Struct("2Q2I").pack
_WARP = 32
_SMALLEST_BLOCK = 256
_THREADS_PER_MULTIPROCESSOR = 512
_MOST_HELD = 3
# Per multiprocessor: enough to cover the latency of memory, and within every GPU's shared memory.
_BYTES_IN_FLIGHT = 65536
_SUM_COLUMNS, _SUM_LANES = 32, 16


class Tiling(NamedTuple):
    """The source's definitions; its header explains them."""

    element: str
    hidden: int
    width: int
    threads: int
    rows: int
    held: int
    stages: int
    resident: int


def tiling(problem: BackwardProblem) -> Tiling:
    """Few blocks, since each leaves a row of partial sums; depth hides the latency instead."""
    accesses = problem.hidden // problem.width
    same = ELEMENTS[problem.dtype], problem.hidden, problem.width
    if problem.width == 1 or accesses > _MOST_HELD * _THREADS_PER_MULTIPROCESSOR:
        threads = min(_whole_warps(accesses), 1024)
        return Tiling(*same, threads, rows=1, held=0, stages=0, resident=min(1024 // threads, 8))
    # Two accesses per thread halve the warps that meet at each row's barrier.
    held = max(ceil_div(accesses, _THREADS_PER_MULTIPROCESSOR), 1 + (accesses > _SMALLEST_BLOCK))
    if accesses <= _WARP:
        threads = 1 << (accesses - 1).bit_length()
        rows = _SMALLEST_BLOCK // threads
    else:
        threads, rows = _whole_warps(ceil_div(accesses, held)), 1
    resident = _THREADS_PER_MULTIPROCESSOR // (threads * rows)
    stages = max(2, _BYTES_IN_FLIGHT // (resident * _stage_bytes(problem, rows)))
    return Tiling(*same, threads, rows, held, min(stages, 8), resident)


def sum_defines(problem: BackwardProblem) -> dict[str, int | str]:
    return {"ELEMENT": ELEMENTS[problem.dtype], "COLUMNS": _SUM_COLUMNS, "LANES": _SUM_LANES}


def shared_bytes(problem: BackwardProblem, tiles: Tiling) -> int:
    return tiles.stages * _stage_bytes(problem, tiles.rows)


def kernels(problem: BackwardProblem) -> BackwardKernels:
    tiles, device = tiling(problem), problem.device.index
    blocks = problem.programs(tiles.rows, tiles.resident)
    defines = tuple(defines_of(tiles).items())
    kernel = _kernel(SOURCE, "rms_norm_backward", defines, device, shared_bytes(problem, tiles))
    launch_rows = kernel.launcher(blocks, tiles.threads * tiles.rows)
    defines = tuple(sum_defines(problem).items())
    kernel = _kernel(SUM_SOURCE, "rms_norm_weight_gradient", defines, device, 0)
    launch_sum = kernel.launcher(ceil_div(problem.hidden, _SUM_COLUMNS), _SUM_COLUMNS * _SUM_LANES)
    strides = problem.upstream_stride // tiles.width, problem.x_stride // tiles.width

    def launch(
        weight_gradient: Tensor, x_gradient: Tensor, partials: Tensor, *read: Tensor
    ) -> None:
        addresses = [tensor.data_ptr() for tensor in (x_gradient, partials, *read)]
        launch_rows(_pack_arguments(*addresses, *strides, problem.rows, problem.eps))
        sums = weight_gradient.data_ptr(), partials.data_ptr()
        launch_sum(_pack_sum_arguments(*sums, blocks, problem.hidden))

    return BackwardKernels(blocks, launch)


def _whole_warps(threads: int) -> int:
    return ceil_div(threads, _WARP) * _WARP


def _stage_bytes(problem: BackwardProblem, rows: int) -> int:
    return 2 * rows * problem.hidden * problem.dtype.itemsize


@functools.cache
def _kernel(
    source: Path, name: str, defines: tuple[tuple[str, int | str], ...], device: int, shared: int
) -> CudaKernel:
    return CudaKernel(source, name, dict(defines), device, shared)
