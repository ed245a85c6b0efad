"""RMSNorm and the rowwise FP8 quantiser in one launch. The kernels are those of `rmsnorm`."""

import torch
from torch import Tensor

from llm_kernels._backends import Backend
from llm_kernels._distributed import refuse_dtensor
from llm_kernels._inference import without_gradient
from llm_kernels._routing import route, unsupported_transform
from llm_kernels.norm_quantize import _eager, _ops
from llm_kernels.rmsnorm._arguments import check_arguments

__all__ = ["rms_norm_quantize"]


def rms_norm_quantize(
    x: Tensor,
    weight: Tensor,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    backend: Backend | None = None,
) -> tuple[Tensor, ...]:
    """`quantize_rowwise(rms_norm(x, weight, eps))` in one kernel. Returns `(xq, scale)`.

    A `residual` becomes `x + residual` in place, that sum is normalised, and it is returned third.
    Where the sum needs a gradient it is a new tensor instead. `x` is never written.
    For inference: a backward pass through `scale` raises.
    """
    way = route(x, weight) if residual is None else route(x, residual, weight)
    if way == "direct":
        if residual is None:
            return _eager.quantize(x, weight, eps, backend)
        return *_eager.add_and_quantize(x, residual, weight, eps, backend), residual
    if way == "transform":
        raise unsupported_transform("rms_norm_quantize")
    others = {"weight": weight} if residual is None else {"residual": residual, "weight": weight}
    check_arguments(x, others, eps, backend)
    for name, tensor in {"x": x, **others}.items():
        refuse_dtensor(name, tensor)
    if residual is None:
        xq, scale = _ops.quantize(x.detach(), weight.detach(), eps, backend)
        return xq, without_gradient(scale, "rms_norm_quantize", x, weight)
    if torch.is_grad_enabled() and any(each.requires_grad for each in (x, residual, weight)):
        summed = x + residual
        return *rms_norm_quantize(summed, weight, eps, backend=backend), summed
    return *_ops.add_and_quantize(x, residual, weight, eps, backend), residual
