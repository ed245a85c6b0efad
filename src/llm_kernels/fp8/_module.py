"""A linear layer whose product runs in FP8."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from llm_kernels.fp8 import fp8_gemm, quantize_rowwise

_BITS = {1: torch.uint8, 4: torch.int32}


class FP8Linear(nn.Module):
    """For inference: a backward pass through it raises. Make one with `from_linear`."""

    weight: Tensor
    weight_scale: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, weight_scale: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.register_buffer("weight", weight)
        self.register_buffer("weight_scale", weight_scale)
        self.register_buffer("bias", bias)

    @classmethod
    def from_linear(cls, linear: nn.Linear) -> Self:
        """Quantises a copy of the weight, with one scale for each output."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"linear must be a torch.nn.Linear, got {type(linear).__name__}")
        if linear.weight.is_meta:
            raise ValueError("linear is on the meta device: load its weight first")
        bias = None if linear.bias is None else linear.bias.detach().to(torch.float32, copy=True)
        return cls(*quantize_rowwise(linear.weight.detach()), bias).train(linear.training)

    def forward(self, x: Tensor) -> Tensor:
        xq, x_scale = quantize_rowwise(x)
        y = fp8_gemm(xq, self.weight, x_scale, self.weight_scale, self.bias)
        device = x.device.type
        y = y.to(torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype)
        if x.requires_grad and torch.is_grad_enabled():
            y = _WithoutGradient.apply(y, x)  # type: ignore[no-untyped-call]
        return y

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # As integers the buffers follow `to(device)`, and `half()` does not round them.
        def on_bits(tensor: Tensor) -> Tensor:
            return fn(tensor.view(_BITS[tensor.itemsize])).view(tensor.dtype)

        super()._apply(on_bits, recurse)  # type: ignore[no-untyped-call]
        return self


class _WithoutGradient(torch.autograd.Function):
    """Quantising cuts the graph, and the layers before would silently stop learning."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor) -> Tensor:
        ctx.shape, ctx.dtype = x.shape, x.dtype
        return y.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, _refuse(upstream).to(ctx.dtype).expand(ctx.shape)


# An operator, so that it raises when a backward pass runs, and not when one is traced.
@torch.library.custom_op("llm_kernels::fp8_linear_backward", mutates_args=())
def _refuse(upstream: Tensor) -> Tensor:
    raise RuntimeError("FP8Linear is for inference, and has no gradient")


_refuse.register_fake(lambda upstream: upstream.new_empty(()))
