"""The two functions as torch operators, for tracing, and the link to autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from llm_kernels._routing import route
from llm_kernels.rmsnorm import _backward, _eager, _torch

rms_norm = torch.library.custom_op("llm_kernels::rms_norm", _eager.rms_norm, mutates_args=())
fused_add_rms_norm = torch.library.custom_op(
    "llm_kernels::fused_add_rms_norm", _eager.fused_add_rms_norm, mutates_args=("x", "residual")
)
_gradients = torch.library.custom_op(
    "llm_kernels::rms_norm_backward", _backward.gradients, mutates_args=()
)


@rms_norm.register_fake
def _output_like(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> Tensor:
    return x.new_empty(x.shape)


@_gradients.register_fake
def _gradients_like(
    upstream: Tensor, x: Tensor, weight: Tensor, eps: float, backend: str | None
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _save_inputs(
    ctx: Any, inputs: tuple[Tensor, Tensor, float, str | None], output: Tensor
) -> None:
    x, weight, ctx.eps, ctx.backend = inputs
    ctx.save_for_backward(x, weight)


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
    x, weight = ctx.saved_tensors
    way = route(upstream, x, weight)
    if way != "transform" and not torch.is_grad_enabled():
        run = _backward.gradients if way == "direct" else _gradients
        x_gradient, weight_gradient = run(upstream, x, weight, ctx.eps, ctx.backend)
        return x_gradient, weight_gradient, None, None
    if way != "transform" and ctx.backend not in (None, "torch"):
        raise RuntimeError(
            f"backend {ctx.backend!r} has no second derivative, which create_graph=True asks for: "
            "use backend 'torch' or None"
        )
    return *_torch.gradients(upstream, x, weight, ctx.eps), None, None


rms_norm.register_autograd(_differentiate, setup_context=_save_inputs)


class _RmsNorm(torch.autograd.Function):
    """The operator's link to autograd, without the dispatcher."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, backend: str | None) -> Tensor:
        y = _eager.rms_norm(x, weight, eps, backend)
        _save_inputs(ctx, (x, weight, eps, backend), y)
        return y

    backward = staticmethod(_differentiate)


differentiable_rms_norm: Callable[..., Tensor] = _RmsNorm.apply
