"""Has a backward pass raise where it reaches a result that was computed in FP8."""

from typing import Any

import torch
from torch import Tensor


def without_gradient(result: Tensor, name: str, *inputs: Tensor) -> Tensor:
    """Quantising cuts the graph, and the layers before would silently stop learning."""
    if torch.is_grad_enabled():
        for each in inputs:
            if each.requires_grad:
                result = _WithoutGradient.apply(result, each, name)  # type: ignore[no-untyped-call]
    return result


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, name: str) -> Tensor:
        ctx.shape, ctx.dtype, ctx.what = x.shape, x.dtype, name
        return y.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        return upstream, _refuse(upstream, ctx.what).to(ctx.dtype).expand(ctx.shape), None


# An operator, so that it raises when a backward pass runs, and not when one is traced.
@torch.library.custom_op("llm_kernels::refuse_backward", mutates_args=())
def _refuse(upstream: Tensor, name: str) -> Tensor:
    raise RuntimeError(f"{name} is for inference, and has no gradient")


_refuse.register_fake(lambda upstream, name: upstream.new_empty(()))
