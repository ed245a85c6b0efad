"""Has another library's norm run `rms_norm`, and quantise its result if FP8 projections read it."""

from typing import Any

import torch
from torch import Tensor, nn

from llm_kernels import _sharing
from llm_kernels._distributed import is_dtensor
from llm_kernels._own_forward import OwnForward
from llm_kernels._routing import route
from llm_kernels.norm_quantize import _eager, _ops
from llm_kernels.rmsnorm import rms_norm


class PatchedNorm(OwnForward):
    """`adds_one` is for norms that scale by `1 + weight`, as Gemma's do."""

    def __init__(self, module: nn.Module, eps: float, adds_one: bool, feeds_fp8: bool) -> None:
        kept = {name: value for name, value in vars(module).items() if not is_ligers(value)}
        module.__dict__ = _Attributes(kept)
        super().__init__(module, eps, adds_one, feeds_fp8)

    def forward(self, hidden_states: Tensor) -> Tensor:
        eps, adds_one, feeds_fp8 = self.settings
        weight: Any = self.module.weight
        if adds_one:
            # In 16 bits this sum would lose the weight.
            weight = weight.float() + 1
        elif weight.dtype != hidden_states.dtype:
            weight = weight.float()
        if feeds_fp8 and _sharing.is_sharing():
            return _quantized_too(hidden_states, weight, eps)
        return rms_norm(hidden_states, weight, eps)


def _quantized_too(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    way = route(x, weight)
    needs_gradient = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    if needs_gradient or way == "transform" or is_dtensor(x) or is_dtensor(weight):
        # The first projection then quantises it for the others.
        return rms_norm(x, weight, eps)
    run = _eager.norm_and_quantize if way == "direct" else _ops.norm_and_quantize
    y, xq, scale = run(x, weight, eps)
    _sharing.share(y, xq, scale)
    return y


def is_ligers(value: object) -> bool:
    """Whether it is a method that Liger's patch has bound to a module."""
    function = getattr(value, "__func__", None)
    return str(getattr(function, "__module__", "")).startswith("liger_kernel.")


class _Attributes(dict[str, Any]):
    """Liger's patch writes its methods straight into `__dict__`. A later one leaves ours there."""

    def __setitem__(self, name: str, value: Any) -> None:
        if not is_ligers(value):
            super().__setitem__(name, value)
