"""Runs RMSNorm's backward pass on real tensors, with the forward pass's backend."""

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._plan_cache import PlanCache
from llm_kernels.rmsnorm import _plans, _torch

_plan = PlanCache(_plans.backward).plan


def gradients(
    upstream: Tensor, x: Tensor, weight: Tensor, eps: float, backend: str | None
) -> tuple[Tensor, Tensor]:
    """In `x` and `weight`, both contiguous. The row's scale is computed again, not saved."""
    read = upstream, x, weight
    chosen, kernels, walkable = _plan(read, (eps, backend))
    if x.numel() == 0:
        return x.new_empty(x.shape), weight.new_zeros(weight.shape)
    if chosen == "torch":
        x_gradient, weight_gradient = _torch.gradients(*read, eps)
        return x_gradient.contiguous(), weight_gradient.contiguous()
    if chosen == _plans.WIDENED:
        x_gradient, weight_gradient = gradients(upstream.float(), x.float(), weight, eps, "cuda")
        return x_gradient.to(x.dtype), weight_gradient
    if kernels is None or (upstream.data_ptr() | x.data_ptr() | weight.data_ptr()) % VECTOR_BYTES:
        upstream, x, weight = map(_readable, read, walkable)
        return gradients(upstream, x, weight, eps, chosen)
    x_gradient, weight_gradient = x.new_empty(x.shape), weight.new_empty(weight.shape)
    partials = x.new_empty((kernels.partial_rows, x.shape[-1]), dtype=torch.float32)
    kernels.launch(weight_gradient, x_gradient, partials, *read)
    return x_gradient, weight_gradient


def _readable(tensor: Tensor, is_walkable: bool) -> Tensor:
    if is_walkable and not tensor.data_ptr() % VECTOR_BYTES:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
