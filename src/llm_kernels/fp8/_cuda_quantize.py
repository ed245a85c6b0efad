"""Tiles a quantisation for quantize.cu and launches it."""

import functools
import struct
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels._devices import multiprocessors
from llm_kernels._integers import ceil_div
from llm_kernels._nvrtc import ELEMENTS, defines_of
from llm_kernels._overlap import overlaps_on
from llm_kernels.fp8._problems import Quantization, QuantizeLauncher

SOURCE = Path(__file__).with_name("quantize.cu")

_pack_arguments = struct.Struct("4Qq2if4x").pack
_WARP = 32
_MOST_THREADS = 1024
_MOST_HELD = 4
_SHORT_ROWS_PER_BLOCK = 4


class Tiling(NamedTuple):
    """The source's definitions; its header explains them."""

    element: str
    width: int
    threads: int
    rows: int
    held: int


def tiling(problem: Quantization, multiprocessors: int) -> Tiling:
    """Many threads to a row while latency decides, and many rows in flight once bandwidth does."""
    accesses = problem.columns // problem.width
    per_thread = _MOST_HELD if problem.rows > 2 * multiprocessors else 2
    threads = min(ceil_div(accesses, per_thread * _WARP) * _WARP, _MOST_THREADS)
    held = ceil_div(accesses, threads)
    rows = _SHORT_ROWS_PER_BLOCK if threads == _WARP else 1
    element = ELEMENTS[problem.dtype]
    return Tiling(element, problem.width, threads, rows, held if held <= _MOST_HELD else 0)


def launcher(problem: Quantization) -> QuantizeLauncher:
    tiles = tiling(problem, multiprocessors(problem.device))
    blocks, threads = ceil_div(problem.rows, tiles.rows), tiles.threads * tiles.rows
    kernel = _kernel(tiles, problem.device.index)
    launch_kernel = kernel.launcher(blocks, threads, overlaps_on(problem.device))
    sizes = problem.stride, problem.rows, problem.columns // tiles.width

    def launch(xq: Tensor, scale: Tensor, x: Tensor, bounds: Tensor | None, bound: float) -> None:
        bound_at = 0 if bounds is None else bounds.data_ptr()
        launch_kernel(
            _pack_arguments(x.data_ptr(), xq.data_ptr(), scale.data_ptr(), bound_at, *sizes, bound)
        )

    return launch


@functools.cache
def _kernel(tiles: Tiling, device: int) -> CudaKernel:
    return CudaKernel(SOURCE, "quantize_rowwise", defines_of(tiles), device)
