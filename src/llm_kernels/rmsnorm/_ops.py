"""The two functions as torch operators, for torch.compile and autograd.

The dispatcher costs more host time than the kernel launch, so plain eager calls go around it.
"""

from typing import Any

import torch
from torch import Tensor

from llm_kernels.rmsnorm import _eager, _torch

rms_norm = torch.library.custom_op("llm_kernels::rms_norm", _eager.rms_norm, mutates_args=())
fused_add_rms_norm = torch.library.custom_op(
    "llm_kernels::fused_add_rms_norm", _eager.fused_add_rms_norm, mutates_args=("x", "residual")
)


@rms_norm.register_fake
def _output_like(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> Tensor:
    return x.new_empty(x.shape)


def _save_inputs(
    ctx: Any, inputs: tuple[Tensor, Tensor, float, str | None], output: Tensor
) -> None:
    x, weight, ctx.eps, _ = inputs
    ctx.save_for_backward(x, weight)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
    x, weight = ctx.saved_tensors
    return *_torch.gradients(upstream, x, weight, ctx.eps), None, None


rms_norm.register_autograd(_backward, setup_context=_save_inputs)
