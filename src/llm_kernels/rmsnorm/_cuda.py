"""Tiles an RMSNorm problem for rmsnorm.cu and launches it."""

import functools
import struct
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from llm_kernels._cuda_kernel import CudaKernel
from llm_kernels.rmsnorm._problem import Launcher, Problem

SOURCE = Path(__file__).with_name("rmsnorm.cu")

_ELEMENTS = {torch.float16: "Half", torch.bfloat16: "Bfloat", torch.float32: "Single"}
# `Arguments` in the source: four pointers, then what is the same on every call.
_pack_arguments = struct.Struct("4Q48s").pack
_pack_constants = struct.Struct("4qi2f").pack
_WARP = 32
_MOST_THREADS = 1024
_MOST_HELD = 4


class Tiling(NamedTuple):
    """The source's definitions; its header explains them."""

    element: str
    width: int
    threads: int
    rows: int
    held: int
    fused: int

    def defines(self) -> dict[str, int | str]:
        return {name.upper(): value for name, value in self._asdict().items()}


def tiling(problem: Problem) -> Tiling:
    accesses = problem.hidden // problem.width
    if accesses <= _WARP:
        threads = 1 << (accesses - 1).bit_length()
    else:
        threads = min(_MOST_THREADS, -(-accesses // (2 * _WARP)) * _WARP)
    held = -(-accesses // threads)
    return Tiling(
        element=_ELEMENTS[problem.dtype],
        width=problem.width,
        threads=threads,
        rows=128 // threads if threads <= _WARP else 1,
        held=held if held <= _MOST_HELD else 0,
        fused=int(problem.fused),
    )


def launcher(problem: Problem) -> Launcher:
    tiles = tiling(problem)
    blocks, threads = -(-problem.rows // tiles.rows), tiles.threads * tiles.rows
    launch_kernel = _kernel(tiles, problem.device.index).launcher(blocks, threads)
    size = problem.dtype.itemsize
    constants = _pack_constants(
        problem.out_stride * size,
        problem.x_stride * size,
        problem.residual_stride * size,
        problem.rows,
        problem.hidden // tiles.width,
        1 / problem.hidden,
        problem.eps,
    )

    def launch(
        out: Tensor, x: Tensor, residual: Tensor, weight: Tensor,
        out_at: int, x_at: int, residual_at: int, weight_at: int,
    ) -> None:  # fmt: skip
        launch_kernel(_pack_arguments(out_at, x_at, residual_at, weight_at, constants))

    return launch


@functools.cache
def _kernel(tiles: Tiling, device: int) -> CudaKernel:
    return CudaKernel(SOURCE, "rms_norm", tiles.defines(), device)
