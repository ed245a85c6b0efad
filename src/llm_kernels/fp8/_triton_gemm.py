"""The FP8 GEMM in Triton, for any GPU with FP8 tensor cores."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from llm_kernels import _triton_launch
from llm_kernels._devices import made_current
from llm_kernels._integers import ceil_div
from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._triton_interpreter import round_to, runtime_range
from llm_kernels._triton_overlap import let_next_kernel_start, wait_for_earlier_kernels
from llm_kernels.fp8._configs import TritonConfig
from llm_kernels.fp8._problems import FP8, Gemm, GemmLauncher
from llm_kernels.fp8._triton_e4m3 import for_dot

_SUMMED_BLOCK = 512
_PRECISE_COLUMNS = 128
# The compiler does not specialise on these, so one binary serves every shape. They count whole
# vectors, which is how it knows that rows are aligned.
_SIZES = ["m", "n_vectors", "k_vectors", "x_stride", "w_stride", "group"]
_FACTORS = ["x_scale", "w_scale", "bias"]


@triton.jit
def _scaled(
    sums: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    x_scale: tl.tensor,
    w_scale: tl.tensor,
    bias: tl.tensor,
) -> tl.tensor:
    values = sums * tl.load(x_scale + row) * tl.load(w_scale + column)
    if bias is not None:
        values += tl.load(bias + column).to(tl.float32)
    return round_to(values, tl.bfloat16)


@triton.jit(do_not_specialize=_SIZES, do_not_specialize_on_alignment=_FACTORS)
def fp8_gemm(
    out: tl.tensor,
    xq: tl.tensor,
    wq: tl.tensor,
    x_scale: tl.tensor,
    w_scale: tl.tensor,
    bias: tl.tensor,
    m: tl.int32,
    n_vectors: tl.int32,
    k_vectors: tl.int32,
    x_stride: tl.int64,
    w_stride: tl.int64,
    group: tl.int32,
    N_VECTOR: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SWAP: tl.constexpr,
    SPLIT: tl.constexpr,
    IMPRECISE_COLUMNS: tl.constexpr,
    WHOLE_STEPS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One tile. With SPLIT, `out` takes the fp32 sums of each part of K, for `add_parts`."""
    n, k = n_vectors * N_VECTOR, k_vectors * 16
    # `group` tiles along M are walked together, to share operands in L2.
    per_group = group * tl.cdiv(n, BLOCK_N)
    top, within = tl.program_id(0) // per_group * group, tl.program_id(0) % per_group
    height = tl.minimum(group, tl.cdiv(m, BLOCK_M) - top)
    rows = (top + within % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = within // height * BLOCK_N + tl.arange(0, BLOCK_N)

    part, steps = tl.program_id(1), tl.cdiv(k, BLOCK_K)
    steps_each = tl.cdiv(steps, tl.num_programs(1))
    begin = part * steps_each
    depth = tl.arange(0, BLOCK_K)[None, :]
    x_at = xq + rows[:, None] * x_stride * 16 + depth
    w_at = wq + columns[:, None] * w_stride * 16 + depth
    # Tensor cores take their first operand 64 rows at a time, which a short x would waste.
    sums = tl.zeros([BLOCK_N, BLOCK_M] if SWAP else [BLOCK_M, BLOCK_N], tl.float32)
    wait_for_earlier_kernels(OVERLAP)
    for step in runtime_range(begin, tl.minimum(begin + steps_each, steps)):
        in_x, in_w = rows[:, None] < m, columns[:, None] < n
        if not WHOLE_STEPS:
            inside = depth < k - step * BLOCK_K
            in_x, in_w = in_x & inside, in_w & inside
        x = for_dot(tl.load(x_at + step * BLOCK_K, in_x, other=0.0))
        w = for_dot(tl.load(w_at + step * BLOCK_K, in_w, other=0.0))
        if SWAP:
            sums = tl.dot(w, x.T, sums, max_num_imprecise_acc=IMPRECISE_COLUMNS)
        else:
            sums = tl.dot(x, w.T, sums, max_num_imprecise_acc=IMPRECISE_COLUMNS)
    let_next_kernel_start(OVERLAP)
    if SWAP:
        sums = sums.T

    row, column = rows[:, None], columns[None, :]
    out += (part.to(tl.int64) * m + row) * n + column
    if SPLIT:
        values = sums
    else:
        values = _scaled(
            sums, tl.minimum(row, m - 1), tl.minimum(column, n - 1), x_scale, w_scale, bias
        )
    tl.store(out, values, (row < m) & (column < n))


@triton.jit(do_not_specialize=["m", "n"], do_not_specialize_on_alignment=_FACTORS)
def add_parts(
    y: tl.tensor,
    parts: tl.tensor,
    x_scale: tl.tensor,
    w_scale: tl.tensor,
    bias: tl.tensor,
    m: tl.int64,
    n: tl.int64,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds in a fixed order. Atomic additions would change the last bits from run to run."""
    per_row = tl.cdiv(n, BLOCK).to(tl.int32)
    row = tl.program_id(0) // per_row
    columns = tl.program_id(0) % per_row * BLOCK + tl.arange(0, BLOCK)
    column = tl.minimum(columns, n - 1)
    sums = tl.zeros([BLOCK], tl.float32)
    wait_for_earlier_kernels(OVERLAP)
    let_next_kernel_start(OVERLAP)
    for part in tl.static_range(PARTS):
        sums += tl.load(parts + (part * m + row) * n + column)
    tl.store(y + row * n + columns, _scaled(sums, row, column, x_scale, w_scale, bias), columns < n)


def constants(problem: Gemm, config: TritonConfig) -> dict[str, Any]:
    return {
        "N_VECTOR": 1 if problem.shape.n % 8 else 8,
        "BLOCK_M": config.block_m,
        "BLOCK_N": config.block_n,
        "BLOCK_K": config.block_k,
        "SWAP": config.swap,
        "SPLIT": config.split_k > 1,
        "IMPRECISE_COLUMNS": None if problem.fast_accum else min(config.block_k, _PRECISE_COLUMNS),
        "WHOLE_STEPS": problem.shape.k % config.block_k == 0,
    }


def _arguments(problem: Gemm, config: TritonConfig) -> tuple[tuple[int, ...], dict[str, Any]]:
    (m, n, k), fixed = problem.shape, constants(problem, config)
    vectors = (size // VECTOR_BYTES for size in (k, problem.x_stride, problem.w_stride))
    sizes = m, n // fixed["N_VECTOR"], *vectors, config.group
    return sizes, fixed | {"num_warps": config.warps, "num_stages": config.stages}


def precompile(problem: Gemm, config: TritonConfig) -> None:
    sizes, options = _arguments(problem, config)
    out = torch.float32 if config.split_k > 1 else torch.bfloat16
    factors = torch.float32, torch.float32, problem.bias_dtype
    options = _triton_launch.with_overlap(options, problem.device)
    with made_current(problem.device):
        fp8_gemm.warmup(out, FP8, FP8, *factors, *sizes, grid=(1,), **options)
        if config.split_k > 1:
            options = _triton_launch.with_overlap(_of_adding(config), problem.device)
            add_parts.warmup(torch.bfloat16, out, *factors, 1, 1, grid=(1,), **options)


def _of_adding(config: TritonConfig) -> dict[str, Any]:
    return {"PARTS": config.split_k, "BLOCK": _SUMMED_BLOCK}


def launcher(problem: Gemm, config: TritonConfig) -> GemmLauncher:
    (m, n, _), split, device = problem.shape, config.split_k, problem.device
    grid = ceil_div(m, config.block_m) * ceil_div(n, config.block_n), split
    multiply = _triton_launch.launcher(fp8_gemm, grid, device, *_arguments(problem, config))
    if split == 1:
        return multiply
    grid = m * ceil_div(n, _SUMMED_BLOCK), 1
    add = _triton_launch.launcher(add_parts, grid, device, (m, n), _of_adding(config))

    def launch(
        y: Tensor, xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor | None
    ) -> None:
        parts = y.new_empty(split * m * n, dtype=torch.float32)
        multiply(parts, xq, wq, x_scale, w_scale, bias)
        add(y, parts, x_scale, w_scale, bias)

    return launch
