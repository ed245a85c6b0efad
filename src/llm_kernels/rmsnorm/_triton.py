"""RMSNorm in Triton. Given `xq` and `scales`, a kernel quantises too, and `out` may be None."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from llm_kernels import _triton_launch
from llm_kernels._integers import ceil_div
from llm_kernels._triton_interpreter import round_to
from llm_kernels._triton_overlap import let_next_kernel_start, wait_for_earlier_kernels
from llm_kernels.fp8._triton_e4m3 import limit_and_scale, magnitudes_of, quantized, rounds_by_hand
from llm_kernels.rmsnorm._problem import Launcher, Problem

_MOST_HELD_BYTES = 65536
_SMALLEST_TILE_BYTES = 4096
_STREAMED_BLOCK = 4096
# The compiler does not specialise on these. Strides count accesses of WIDTH elements, which is how
# it knows that every row is aligned.
_SIZES = ["rows", "out_stride", "x_stride", "residual_stride"]


@triton.jit
def _load_input(
    x: tl.tensor,
    residual: tl.tensor,
    columns: tl.tensor,
    mask: tl.tensor,
    FUSED: tl.constexpr,
) -> tl.tensor:
    """The values to normalise, in the input's dtype: x, or the rounded x + residual."""
    values = tl.load(x + columns, mask, other=0.0)
    if FUSED:
        addend = tl.load(residual + columns, mask, other=0.0)
        values = round_to(values.to(tl.float32) + addend.to(tl.float32), values.dtype)
    return values


@triton.jit
def _squares(values: tl.tensor) -> tl.tensor:
    wide = values.to(tl.float32)
    return wide * wide


@triton.jit
def _normalise(values: tl.tensor, scale: tl.tensor, weights: tl.tensor) -> tl.tensor:
    return round_to(values.to(tl.float32) * scale * weights.to(tl.float32), values.dtype)


@triton.jit(do_not_specialize=_SIZES)
def rms_norm_held(
    out: tl.tensor,
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    xq: tl.tensor,
    scales: tl.tensor,
    rows: tl.int64,
    eps: tl.float32,
    out_stride: tl.int64,
    x_stride: tl.int64,
    residual_stride: tl.int64,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    FUSED: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    WEIGHTS_FIRST: tl.constexpr,
    BY_HAND: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """ROWS rows stay in registers between the sum and the scaling: one read, one write."""
    wait_for_earlier_kernels(OVERLAP)
    let_next_kernel_start(OVERLAP)
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    mask = columns < HIDDEN
    if ROWS > 1:
        mask = mask & (row < rows)
    residual += row * residual_stride * WIDTH
    values = _load_input(x + row * x_stride * WIDTH, residual, columns, mask, FUSED)
    # Loaded before the reduction, so that its latency overlaps the row's.
    weights = tl.load(weight + columns, columns < HIDDEN, eviction_policy="evict_last")
    if FUSED:
        tl.store(residual + columns, values, mask)
    squares = _squares(values)
    if WEIGHTS_FIRST:
        # Adds zeros that depend on the weights. Otherwise the compiler delays their load.
        bits: tl.constexpr = tl.int32 if weights.dtype == tl.float32 else tl.int16
        zeros = weights.to(bits, bitcast=True).to(tl.int32) & (rows >> 62).to(tl.int32)
        squares += zeros.to(tl.float32, bitcast=True)
    scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) * (1.0 / HIDDEN) + eps)
    norm = _normalise(values, scale, weights)
    if out is not None:
        tl.store(out + row * out_stride * WIDTH + columns, norm, mask)
    if xq is not None:
        largest = tl.max(tl.where(columns < HIDDEN, magnitudes_of(norm), 0), 1, keep_dims=True)
        _, row_scale = limit_and_scale(largest.to(tl.float32, bitcast=True))
        # Wider stores would give the threads other columns, through shared memory.
        places = tl.max_contiguous(row * HIDDEN + columns, [1, WIDTH])
        tl.store(xq + places, quantized(norm, row_scale, BY_HAND), mask)
        tl.store(scales + row, row_scale, row < rows)


@triton.jit(do_not_specialize=_SIZES)
def rms_norm_streamed(
    out: tl.tensor,
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    xq: tl.tensor,
    scales: tl.tensor,
    rows: tl.int64,
    eps: tl.float32,
    out_stride: tl.int64,
    x_stride: tl.int64,
    residual_stride: tl.int64,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    FUSED: tl.constexpr,
    BLOCK: tl.constexpr,
    BY_HAND: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A row too long for registers is read again for each step, mostly from L2."""
    wait_for_earlier_kernels(OVERLAP)
    let_next_kernel_start(OVERLAP)
    row = tl.program_id(0).to(tl.int64)
    x += row * x_stride * WIDTH
    residual += row * residual_stride * WIDTH
    squares = tl.zeros([BLOCK], tl.float32)
    for start in tl.range(0, HIDDEN, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        squares += _squares(_load_input(x, residual, columns, columns < HIDDEN, FUSED))
    scale = tl.rsqrt(tl.sum(squares) * (1.0 / HIDDEN) + eps)
    if xq is not None:
        magnitudes = tl.zeros([BLOCK], tl.int32)
        for start in tl.range(0, HIDDEN, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            mask = columns < HIDDEN
            values = _load_input(x, residual, columns, mask, FUSED)
            norm = _normalise(values, scale, tl.load(weight + columns, mask, other=0.0))
            magnitudes = tl.maximum(magnitudes, magnitudes_of(norm))
        _, row_scale = limit_and_scale(tl.max(magnitudes).to(tl.float32, bitcast=True))
        tl.store(scales + row, row_scale)
    for start in tl.range(0, HIDDEN, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < HIDDEN
        values = _load_input(x, residual, columns, mask, FUSED)
        if FUSED:
            tl.store(residual + columns, values, mask)
        norm = _normalise(values, scale, tl.load(weight + columns, mask))
        if out is not None:
            tl.store(out + row * out_stride * WIDTH + columns, norm, mask)
        if xq is not None:
            tl.store(xq + row * HIDDEN + columns, quantized(norm, row_scale, BY_HAND), mask)


def specialisation(problem: Problem) -> tuple[Any, dict[str, int], int]:
    """The kernel, its compile-time arguments and its warps."""
    constants = {"WIDTH": problem.width, "HIDDEN": problem.hidden, "FUSED": problem.fused}
    constants["BY_HAND"] = problem.quantized and rounds_by_hand(problem.has_clusters)
    block = triton.next_power_of_2(problem.hidden)
    row_bytes = block * problem.dtype.itemsize
    if row_bytes > _MOST_HELD_BYTES:
        return rms_norm_streamed, {**constants, "BLOCK": _STREAMED_BLOCK}, 16
    rows = max(1, _SMALLEST_TILE_BYTES // row_bytes)
    # Two 16-byte accesses per thread; four in the fused form, whose rows then all fit at once.
    is_crowded = problem.quantized and problem.rows > 2 * problem.multiprocessors
    warp_bytes = 2048 if problem.fused or is_crowded else 1024
    warps = 2 ** round(math.log2(problem.hidden * problem.dtype.itemsize / warp_bytes))
    warps = 8 if rows > 1 else min(max(warps, 4), 32)
    # The extra arithmetic pays once rows queue for a multiprocessor.
    weights_first = rows == 1 and not problem.fused and problem.rows > 5 * problem.multiprocessors
    tile = {"ROWS": rows, "BLOCK": block, "WEIGHTS_FIRST": weights_first}
    return rms_norm_held, constants | tile, warps


def launcher(problem: Problem) -> Launcher:
    kernel, constants, warps = specialisation(problem)
    grid = ceil_div(problem.rows, constants.get("ROWS", 1)), 1
    strides = problem.out_stride, problem.x_stride, problem.residual_stride
    scalars = problem.rows, problem.eps, *(stride // problem.width for stride in strides)
    options = constants | {"num_warps": warps}
    if problem.quantized:
        return _triton_launch.launcher(kernel, grid, problem.device, scalars, options)
    run = _triton_launch.launcher(kernel, grid, problem.device, (None, None, *scalars), options)

    def launch(out: Tensor, x: Tensor, residual: Tensor, weight: Tensor, *addresses: int) -> None:
        run(out, x, residual, weight)

    return launch
