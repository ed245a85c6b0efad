"""The rowwise quantiser in Triton."""

from typing import Any

import triton
import triton.language as tl

from llm_kernels import _triton_launch
from llm_kernels._integers import ceil_div
from llm_kernels._triton_interpreter import runtime_range
from llm_kernels._triton_overlap import let_next_kernel_start, wait_for_earlier_kernels
from llm_kernels.fp8._problems import Gpu, Quantization, QuantizeLauncher
from llm_kernels.fp8._triton_e4m3 import limit_and_scale, magnitudes_of, quantized, rounds_by_hand

_MOST_HELD_BYTES = 65536
_SMALLEST_TILE_BYTES = 4096
_STREAMED_BLOCK = 8192
_WARP_BYTES = 2048


@triton.jit
def _quantized(
    values: tl.tensor, limit: tl.tensor, scale: tl.tensor, BY_HAND: tl.constexpr
) -> tl.tensor:
    return quantized(tl.minimum(tl.maximum(values.to(tl.float32), -limit), limit), scale, BY_HAND)


@triton.jit(
    do_not_specialize=["rows", "accesses", "stride"], do_not_specialize_on_alignment=["bounds"]
)
def quantize_rowwise(
    xq: tl.tensor,
    scales: tl.tensor,
    x: tl.tensor,
    bounds: tl.tensor,
    bound: tl.float32,
    rows: tl.int64,
    accesses: tl.int32,
    stride: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    HELD: tl.constexpr,
    BY_HAND: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """HELD rows stay in registers. Longer ones are read twice, the second time mostly from L2.

    Sizes count accesses of WIDTH elements, which tells the compiler that rows are aligned.
    """
    wait_for_earlier_kernels(OVERLAP)
    let_next_kernel_start(OVERLAP)
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns, length = tl.arange(0, BLOCK)[None, :], accesses * WIDTH
    x += row * stride * WIDTH + columns
    xq += row * length + columns
    if bounds is not None:
        bound = tl.load(bounds)
    if HELD:
        values = tl.load(x, (row < rows) & (columns < length), other=0.0)
        magnitudes = magnitudes_of(values)
    else:
        magnitudes = tl.zeros([ROWS, BLOCK], tl.int32)
        for start in runtime_range(0, length, BLOCK):
            part = tl.load(x + start, columns < length - start, other=0.0)
            magnitudes = tl.maximum(magnitudes, magnitudes_of(part))

    largest = tl.max(magnitudes, 1, keep_dims=True).to(tl.float32, bitcast=True)
    limit, scale = limit_and_scale(tl.where(largest > bound, bound, largest))
    if HELD:
        tl.store(xq, _quantized(values, limit, scale, BY_HAND), (row < rows) & (columns < length))
    else:
        for start in runtime_range(0, length, BLOCK):
            inside = columns < length - start
            tl.store(
                xq + start, _quantized(tl.load(x + start, inside), limit, scale, BY_HAND), inside
            )
    tl.store(scales + row, scale, row < rows)


def specialisation(
    problem: Quantization, capability: tuple[int, int]
) -> tuple[dict[str, Any], int]:
    """The kernel's compile-time arguments and its warps."""
    common = {"WIDTH": problem.width, "BY_HAND": rounds_by_hand(capability >= (9, 0))}
    block = triton.next_power_of_2(problem.columns)
    row_bytes = block * problem.dtype.itemsize
    if row_bytes > _MOST_HELD_BYTES:
        return common | {"ROWS": 1, "BLOCK": _STREAMED_BLOCK, "HELD": False}, 16
    rows = max(1, _SMALLEST_TILE_BYTES // row_bytes)
    warps = max(4, row_bytes // _WARP_BYTES)
    return common | {"ROWS": rows, "BLOCK": block, "HELD": True}, warps


def launcher(problem: Quantization) -> QuantizeLauncher:
    constants, warps = specialisation(problem, Gpu.of(problem.device).capability)
    grid = ceil_div(problem.rows, constants["ROWS"]), 1
    sizes = problem.rows, problem.columns // problem.width, problem.stride // problem.width
    options = constants | {"num_warps": warps}
    return _triton_launch.launcher(quantize_rowwise, grid, problem.device, sizes, options)
