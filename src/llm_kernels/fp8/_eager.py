"""Runs both operations on real tensors.

At decode sizes the host's work outlasts the kernel, so a call only looks up its plan and checks
what a plan cannot know: the addresses.
"""

import math

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._plan_cache import PlanCache
from llm_kernels.fp8 import _plans, _torch
from llm_kernels.fp8._arguments import check_bound
from llm_kernels.fp8._problems import FP8, padded_columns

_quantize_plan = PlanCache(_plans.quantize).plan
_bounded_quantize_plan = PlanCache(_plans.bounded_quantize).plan
_gemm_plan = PlanCache(_plans.gemm).plan
_biased_gemm_plan = PlanCache(_plans.biased_gemm).plan
_LARGEST_FP32 = torch.finfo(torch.float32).max


def quantize_rowwise(
    x: Tensor, bounds: Tensor | None, bound: float | None, backend: str | None
) -> tuple[Tensor, Tensor]:
    if bounds is None:
        chosen, launch = _quantize_plan((x,), (backend,))
    else:
        chosen, launch = _bounded_quantize_plan((x, bounds), (backend,))
    limit = math.inf
    if bound is not None:
        check_bound(bound)
        limit = float(bound) if bound <= _LARGEST_FP32 else limit
    if chosen == "torch":
        return _torch.quantize_rowwise(x, bounds, limit)
    if launch is None or x.data_ptr() % VECTOR_BYTES:
        packed = x.detach().clone(memory_format=torch.contiguous_format)
        return quantize_rowwise(packed, bounds, bound, chosen)
    xq, scale = empty_quantized(x)
    launch(xq, scale, x, bounds, limit)
    return xq, scale


def empty_quantized(x: Tensor) -> tuple[Tensor, Tensor]:
    xq = torch.empty_like(x, dtype=FP8, memory_format=torch.contiguous_format)
    return xq, x.new_empty(x.shape[:-1], dtype=torch.float32)


def fp8_gemm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None,
    fast_accum: bool,
    backend: str | None,
) -> Tensor:
    # With N among the options, the layers of a model do not compete for one key.
    options = wq.shape, fast_accum, backend
    if bias is None:
        chosen, launch, y_shape = _gemm_plan((xq, wq, x_scale, w_scale), options)
    else:
        chosen, launch, y_shape = _biased_gemm_plan((xq, wq, x_scale, w_scale, bias), options)
    if launch is not None and not (xq.data_ptr() | wq.data_ptr()) % VECTOR_BYTES:
        y = xq.new_empty(y_shape, dtype=torch.bfloat16)
        launch(y, xq, wq, x_scale, w_scale, bias)
        return y
    if xq.is_meta or 0 in y_shape:
        return xq.new_empty(y_shape, dtype=torch.bfloat16)
    if chosen == "torch":
        return _torch.fp8_gemm(xq, wq, x_scale, w_scale, bias)
    scales = x_scale.contiguous(), w_scale.contiguous()
    bias = None if bias is None else bias.contiguous()
    return fp8_gemm(_loadable(xq), _loadable(wq), *scales, bias, fast_accum, chosen)


def _loadable(operand: Tensor) -> Tensor:
    """The operand if the kernels can read it, or else a copy whose rows are padded with zeros."""
    if _plans.operand_stride(operand) is not None and operand.data_ptr() % VECTOR_BYTES == 0:
        return operand
    *leading, columns = operand.shape
    padded = operand.new_empty((*leading, padded_columns(columns)), dtype=torch.uint8)
    padded[..., :columns] = operand.view(torch.uint8)
    padded[..., columns:] = 0
    return padded.view(FP8)
