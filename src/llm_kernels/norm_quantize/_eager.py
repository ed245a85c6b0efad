"""Runs the fused kernel on real tensors, or its two halves where it cannot take the arguments."""

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._plan_cache import PlanCache
from llm_kernels._torch_internals import increment_versions
from llm_kernels.fp8._dispatch import quantize_backend
from llm_kernels.fp8._eager import empty_quantized, quantize_rowwise
from llm_kernels.rmsnorm import _plans
from llm_kernels.rmsnorm._arguments import check_arguments, check_separate
from llm_kernels.rmsnorm._eager import rms_norm


def _plain(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> _plans.Plan:
    _require_fp8(x, weight, eps, backend)
    return _plans.plain(x, weight, eps, backend, fp8=True)


def _fused(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, backend: str | None
) -> _plans.Plan:
    _require_fp8(x, weight, eps, backend)
    return _plans.fused(x, residual, weight, eps, backend, fp8=True)


def _require_fp8(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> None:
    check_arguments(x, {"weight": weight}, eps, backend)
    quantize_backend(backend, x.device)


_plain_plan = PlanCache(_plain).plan
_fused_plan = PlanCache(_fused).plan
# Apart, since a Triton launcher keeps the binary of its first call, with or without `out`.
_keeping_plan = PlanCache(_plain).plan


def quantize(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> tuple[Tensor, Tensor]:
    launch = _plain_plan((x, weight), (eps, backend)).launch
    if launch is None or (x.data_ptr() | weight.data_ptr()) % VECTOR_BYTES:
        return quantize_rowwise(rms_norm(x, weight, eps, backend), None, None, backend)
    xq, scale = empty_quantized(x)
    launch(None, x, x, weight, xq, scale)
    return xq, scale


def norm_and_quantize(x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The norm too, for a model whose own code gets it."""
    launch = _keeping_plan((x, weight), (eps, None)).launch
    if launch is None or (x.data_ptr() | weight.data_ptr()) % VECTOR_BYTES:
        y = rms_norm(x, weight, eps, None)
        return y, *quantize_rowwise(y, None, None, None)
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    xq, scale = empty_quantized(x)
    launch(y, x, x, weight, xq, scale)
    return y, xq, scale


def add_and_quantize(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, backend: str | None
) -> tuple[Tensor, Tensor]:
    _, launch, spans = _fused_plan((x, residual, weight), (eps, backend))
    if spans:
        x_span, residual_span, weight_span = spans
        x_at, residual_at, weight_at = x.data_ptr(), residual.data_ptr(), weight.data_ptr()
        if -x_span < x_at - residual_at < residual_span:
            check_separate(x=x, residual=residual)
        if -weight_span < weight_at - residual_at < residual_span:
            check_separate(residual=residual, weight=weight)
        if launch is not None and not (x_at | residual_at | weight_at) % VECTOR_BYTES:
            xq, scale = empty_quantized(x)
            launch(None, x, residual, weight, xq, scale)
            # Lets autograd notice if it had saved the old values.
            increment_versions((residual,))
            return xq, scale
    return quantize(residual.add_(x), weight, eps, backend)
