"""RMSNorm over the last dimension, alone or fused with a residual addition."""

import torch
from torch import Tensor

from llm_kernels._backends import Backend
from llm_kernels._distributed import is_dtensor, on_local_rows
from llm_kernels._routing import route
from llm_kernels.rmsnorm import _eager, _ops, _torch
from llm_kernels.rmsnorm._arguments import check_arguments

__all__ = ["fused_add_rms_norm", "rms_norm"]


def rms_norm(
    x: Tensor, weight: Tensor, eps: float = 1e-6, *, backend: Backend | None = None
) -> Tensor:
    """`x * rsqrt(mean(x**2) + eps) * weight`, computed in fp32 and rounded once.

    `x` is `[..., hidden]` in fp16, bf16 or fp32, and `weight` `[hidden]` in that dtype or fp32.
    The result is a new contiguous tensor of `x`'s dtype, differentiable in `x` and `weight`.
    """
    way = route(x, weight)
    if way == "direct":
        return _eager.rms_norm(x, weight, eps, backend)
    if way == "autograd":
        return _ops.differentiable_rms_norm(x, weight, eps, backend)
    check_arguments(x, {"weight": weight}, eps, backend)
    if is_dtensor(x) or is_dtensor(weight):
        return on_local_rows(lambda rows, w: rms_norm(rows, w, eps, backend=backend), x, weight)
    if way == "transform":
        return _torch.traceable_rms_norm(x, weight, eps)
    y: Tensor = _ops.rms_norm(x, weight, eps, backend)
    return y


def fused_add_rms_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    backend: Backend | None = None,
) -> tuple[Tensor, Tensor]:
    """In place: `residual` becomes `x + residual`, and `x` the RMSNorm of that rounded sum.

    Returns `(x, residual)`. The three tensors must not share memory. Where a gradient is needed,
    the two results are new tensors instead, since autograd may have saved the old values. They
    are also new under `torch.func` and forward-mode AD, and for DTensors.
    """
    way = route(x, residual, weight)
    if way == "direct":
        _eager.fused_add_rms_norm(x, residual, weight, eps, backend)
        return x, residual
    check_arguments(x, {"residual": residual, "weight": weight}, eps, backend)
    tensors = x, residual, weight
    needs_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    if needs_gradient or way == "transform" or any(is_dtensor(each) for each in tensors):
        summed = x + residual
        return rms_norm(summed, weight, eps, backend=backend), summed
    _ops.fused_add_rms_norm(x, residual, weight, eps, backend)
    return x, residual
