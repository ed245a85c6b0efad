"""RMSNorm in PyTorch: the definition that the kernels implement, and the CPU's backend."""

import torch
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return _normed(x, eps).mul_(weight).to(x.dtype).contiguous()


def traceable_rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """With no step in place, which `vmap` refuses if only the weight has a batch."""
    return (_normed(x, eps) * weight).to(x.dtype).contiguous()


def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> None:
    residual.add_(x)
    x.copy_(rms_norm(residual, weight, eps))


def gradients(upstream: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Gradients of `rms_norm` in `x` and `weight`."""
    wide, upstream = x.float(), upstream.float()
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    normed = wide * scale
    weighted = upstream * weight.float()
    x_gradient = scale * (weighted - normed * (weighted * normed).mean(-1, keepdim=True))
    weight_gradient = (upstream * normed).sum_to_size(weight.shape)
    return x_gradient.to(x.dtype), weight_gradient.to(weight.dtype)


def _normed(x: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
