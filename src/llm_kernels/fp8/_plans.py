"""Settles all that follows from shapes, strides and dtypes: the checks, the backend, the kernel."""

import math
from typing import NamedTuple

from torch import Tensor

from llm_kernels._memory_layout import row_stride
from llm_kernels.fp8 import _dispatch
from llm_kernels.fp8._arguments import check_gemm, check_quantize, check_sizes
from llm_kernels.fp8._problems import (
    LARGEST_SIZE,
    Gemm,
    GemmLauncher,
    Gpu,
    Quantization,
    QuantizeLauncher,
    Shape,
    padded_columns,
)


class QuantizePlan(NamedTuple):
    backend: str
    launch: QuantizeLauncher | None  # None: the layout needs a copy, or no kernel is to run


class GemmPlan(NamedTuple):
    backend: str
    launch: GemmLauncher | None  # likewise
    y_shape: tuple[int, ...]


def quantize(x: Tensor, backend: str | None) -> QuantizePlan:
    return bounded_quantize(x, None, backend)


def bounded_quantize(x: Tensor, bounds: Tensor | None, backend: str | None) -> QuantizePlan:
    check_quantize(x, bounds, None, backend)
    chosen = _dispatch.quantize_backend(backend, x.device)
    if chosen == "torch" or x.numel() == 0:
        return QuantizePlan("torch", None)
    rows, columns = math.prod(x.shape[:-1]), x.shape[-1]
    check_sizes(rows=rows, columns=columns)
    stride = row_stride(x)
    if stride is None:
        return QuantizePlan(chosen, None)
    problem = Quantization(rows, columns, stride, x.dtype, x.device)
    return QuantizePlan(chosen, _dispatch.quantize_launcher(problem, chosen))


def gemm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    w_shape: tuple[int, ...],
    fast_accum: bool,
    backend: str | None,
) -> GemmPlan:
    return biased_gemm(xq, wq, x_scale, w_scale, None, w_shape, fast_accum, backend)


def biased_gemm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None,
    w_shape: tuple[int, ...],
    fast_accum: bool,
    backend: str | None,
) -> GemmPlan:
    check_gemm(xq, wq, x_scale, w_scale, bias, fast_accum, backend)
    chosen = _dispatch.gemm_backend(backend, xq.device)
    shape = Shape(math.prod(xq.shape[:-1]), *w_shape)
    without_kernel = GemmPlan(chosen, None, (*xq.shape[:-1], shape.n))
    if chosen == "torch" or shape.m * shape.n == 0:
        return without_kernel
    check_sizes(M=shape.m, N=shape.n, K=padded_columns(shape.k))
    x_stride, w_stride = operand_stride(xq), operand_stride(wq)
    dense = all(each is None or each.is_contiguous() for each in (x_scale, w_scale, bias))
    if x_stride is None or w_stride is None or not dense:
        return without_kernel
    bias_dtype = None if bias is None else bias.dtype
    problem = Gemm(shape, x_stride, w_stride, bias_dtype, fast_accum, xq.device)
    config = _dispatch.choose(shape, fast_accum, chosen, Gpu.of(xq.device)).config
    return without_kernel._replace(launch=_dispatch.gemm_launcher(problem, config))


def operand_stride(operand: Tensor) -> int | None:
    """Bytes between rows, if a GEMM kernel can read them where they are."""
    columns, stride = operand.shape[-1], row_stride(operand)
    if columns != padded_columns(columns) or stride is None:
        return None
    return stride if columns <= stride <= LARGEST_SIZE else None
