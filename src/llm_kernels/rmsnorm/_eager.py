"""Runs RMSNorm on real tensors.

At decode sizes the host's work outlasts the kernel, so a call only looks up its plan and checks
what a plan cannot know: the addresses.
"""

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._plan_cache import PlanCache
from llm_kernels._torch_internals import increment_versions
from llm_kernels.rmsnorm import _plans, _torch
from llm_kernels.rmsnorm._arguments import check_separate

_plain_plan = PlanCache(_plans.plain).plan
_fused_plan = PlanCache(_plans.fused).plan


def rms_norm(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> Tensor:
    chosen, launch, spans = _plain_plan((x, weight), (eps, backend))
    if launch is not None:
        x_at, weight_at = x.data_ptr(), weight.data_ptr()
        if not (x_at | weight_at) % VECTOR_BYTES:
            y = torch.empty_like(x, memory_format=torch.contiguous_format)
            launch(y, x, x, weight, y.data_ptr(), x_at, x_at, weight_at)
            return y
    if not spans:
        return x.new_empty(x.shape)
    if chosen == "torch":
        return _torch.rms_norm(x, weight, eps)
    if chosen == _plans.WIDENED:
        return rms_norm(x.float(), weight, eps, "cuda").to(x.dtype)
    return rms_norm(_packed(x), _packed(weight), eps, chosen)


def fused_add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, backend: str | None
) -> None:
    chosen, launch, spans = _fused_plan((x, residual, weight), (eps, backend))
    if not spans:
        return
    x_span, residual_span, weight_span = spans
    x_at, residual_at, weight_at = x.data_ptr(), residual.data_ptr(), weight.data_ptr()
    if (
        -residual_span < residual_at - x_at < x_span
        or -weight_span < weight_at - x_at < x_span
        or -weight_span < weight_at - residual_at < residual_span
    ):
        check_separate(x=x, residual=residual, weight=weight)
    if launch is not None and not (x_at | residual_at | weight_at) % VECTOR_BYTES:
        launch(x, x, residual, weight, x_at, x_at, residual_at, weight_at)
        # Lets autograd notice if it had saved the old values.
        increment_versions((x, residual))
    elif chosen == "torch":
        _torch.fused_add_rms_norm(x, residual, weight, eps)
    elif chosen == _plans.WIDENED:
        x.copy_(rms_norm(residual.add_(x), weight, eps, "cuda"))
    else:
        packed_x, packed_residual = _packed(x), _packed(residual)
        fused_add_rms_norm(packed_x, packed_residual, _packed(weight), eps, chosen)
        x.copy_(packed_x)
        residual.copy_(packed_residual)


def _packed(tensor: Tensor) -> Tensor:
    """A contiguous copy at a fresh, and so aligned, address."""
    return tensor.clone(memory_format=torch.contiguous_format)
