"""RMSNorm's backward pass in Triton.

A fixed number of programs walk the rows. Each leaves one row of partial sums of the weight's
gradient, which a second kernel adds up. No atomics, so the same call gives the same bits.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from llm_kernels._devices import made_current
from llm_kernels._integers import ceil_div
from llm_kernels._triton_interpreter import round_to, runtime_range
from llm_kernels._triton_options import LAUNCH_OPTIONS
from llm_kernels.rmsnorm._problem import BackwardKernels, BackwardProblem

_MOST_HELD = 8192
_SMALLEST_TILE = 4096
_STREAMED_BLOCK = 4096
# Per multiprocessor: enough to cover the latency of memory, and within every GPU's shared memory.
_BYTES_IN_FLIGHT = 65536
SUM_TILE = {"ROWS": 256, "COLUMNS": 32}
# As in the forward kernels, strides count accesses of WIDTH elements.
_SIZES = ["rows", "upstream_stride", "x_stride"]


@triton.jit
def _load_wide(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=_SIZES)
def rms_norm_backward_held(
    x_gradient: tl.tensor,
    partials: tl.tensor,
    upstream: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    rows: tl.int64,
    eps: tl.float32,
    upstream_stride: tl.int64,
    x_stride: tl.int64,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """One read of x and of the upstream gradient, one write. STAGES - 1 tiles load ahead."""
    program = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)[None, :]
    weights = _load_wide(weight + columns, columns < HIDDEN)
    sums = tl.zeros([ROWS, BLOCK], tl.float32)
    for done in runtime_range(program * ROWS, rows, tl.num_programs(0) * ROWS, num_stages=STAGES):
        # Last rows first: they are what the preceding kernel left in L2.
        row = rows - 1 - done - tl.arange(0, ROWS)[:, None]
        mask = (row >= 0) & (columns < HIDDEN)
        ups = _load_wide(upstream + row * upstream_stride * WIDTH + columns, mask)
        values = _load_wide(x + row * x_stride * WIDTH + columns, mask)
        weighted = ups * weights
        squares = tl.sum(values * values, 1, keep_dims=True)
        products = tl.sum(weighted * values, 1, keep_dims=True)
        # With eps 0, a row that is not there would otherwise put NaN into the sums.
        scale = tl.rsqrt(tl.where(row >= 0, squares * (1.0 / HIDDEN) + eps, 1.0))
        normed = values * scale
        gradients = (weighted - normed * (products * scale * (1.0 / HIDDEN))) * scale
        rounded = round_to(gradients, x_gradient.dtype.element_ty)
        tl.store(x_gradient + row * HIDDEN + columns, rounded, mask)
        sums += ups * normed
    total = tl.sum(sums, 0, keep_dims=True)
    tl.store(partials + program * HIDDEN + columns, total, columns < HIDDEN)


@triton.jit(do_not_specialize=_SIZES)
def rms_norm_backward_streamed(
    x_gradient: tl.tensor,
    partials: tl.tensor,
    upstream: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    rows: tl.int64,
    eps: tl.float32,
    upstream_stride: tl.int64,
    x_stride: tl.int64,
    WIDTH: tl.constexpr,
    HIDDEN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A row too long for registers is read twice. That and the partial sums mostly stay in L2."""
    program = tl.program_id(0).to(tl.int64)
    partials += program * HIDDEN
    for start in tl.range(0, HIDDEN, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        tl.store(partials + columns, 0.0, columns < HIDDEN)
    for row in runtime_range(program, rows, tl.num_programs(0)):
        # A partial sum's next load may fall to another thread than its last store.
        tl.debug_barrier()
        upstream_row = upstream + row * upstream_stride * WIDTH
        x_row = x + row * x_stride * WIDTH
        squares, products = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for start in tl.range(0, HIDDEN, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            mask = columns < HIDDEN
            values = _load_wide(x_row + columns, mask)
            ups = _load_wide(upstream_row + columns, mask)
            squares += values * values
            products += ups * _load_wide(weight + columns, mask) * values
        scale = tl.rsqrt(tl.sum(squares) * (1.0 / HIDDEN) + eps)
        slope = tl.sum(products) * scale * (1.0 / HIDDEN)
        for start in tl.range(0, HIDDEN, BLOCK):
            columns = start + tl.arange(0, BLOCK)
            mask = columns < HIDDEN
            normed = _load_wide(x_row + columns, mask) * scale
            ups = _load_wide(upstream_row + columns, mask)
            gradients = (ups * _load_wide(weight + columns, mask) - normed * slope) * scale
            rounded = round_to(gradients, x_gradient.dtype.element_ty)
            tl.store(x_gradient + row * HIDDEN + columns, rounded, mask)
            tl.store(partials + columns, _load_wide(partials + columns, mask) + ups * normed, mask)


@triton.jit(do_not_specialize=["rows"])
def rms_norm_weight_gradient(
    weight_gradient: tl.tensor,
    partials: tl.tensor,
    rows: tl.int64,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums = tl.zeros([ROWS, COLUMNS], tl.float32)
    for first in runtime_range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS).to(tl.int64)[:, None]
        sums += _load_wide(partials + row * HIDDEN + columns, (row < rows) & (columns < HIDDEN))
    rounded = round_to(tl.sum(sums, 0), weight_gradient.dtype.element_ty)
    tl.store(weight_gradient + columns, rounded, columns < HIDDEN)


class Specialisation(NamedTuple):
    kernel: Any
    constants: dict[str, int]
    warps: int
    resident: int  # programs per multiprocessor


def specialisation(problem: BackwardProblem) -> Specialisation:
    constants = {"WIDTH": problem.width, "HIDDEN": problem.hidden}
    block = triton.next_power_of_2(problem.hidden)
    if block > _MOST_HELD:
        constants["BLOCK"] = _STREAMED_BLOCK
        return Specialisation(rms_norm_backward_streamed, constants, 16, 1)
    rows = max(1, _SMALLEST_TILE // block)
    stages = 1 + _BYTES_IN_FLIGHT // (2 * rows * block * problem.dtype.itemsize)
    constants |= {"BLOCK": block, "ROWS": rows, "STAGES": stages}
    return Specialisation(rms_norm_backward_held, constants, 8 if block <= 4096 else 16, 1)


def kernels(problem: BackwardProblem) -> BackwardKernels:
    kernel, constants, warps, resident = specialisation(problem)
    programs = problem.programs(constants.get("ROWS", 1), resident)
    run_rows = kernel[(programs,)]
    run_sum = rms_norm_weight_gradient[(ceil_div(problem.hidden, SUM_TILE["COLUMNS"]),)]
    strides = problem.upstream_stride // problem.width, problem.x_stride // problem.width
    scalars = problem.rows, problem.eps, *strides
    row_options = {**constants, **LAUNCH_OPTIONS, "num_warps": warps}
    sum_options = {**SUM_TILE, **LAUNCH_OPTIONS, "num_warps": 8}

    def launch(
        weight_gradient: Tensor, x_gradient: Tensor, partials: Tensor, *read: Tensor
    ) -> None:
        with made_current(problem.device):
            run_rows(x_gradient, partials, *read, *scalars, **row_options)
            run_sum(weight_gradient, partials, programs, problem.hidden, **sum_options)

    return BackwardKernels(programs, launch)
