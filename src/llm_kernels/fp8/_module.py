"""A linear layer whose product runs in FP8."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from llm_kernels import _sharing
from llm_kernels._inference import without_gradient
from llm_kernels.fp8 import fp8_gemm, quantize_rowwise
from llm_kernels.fp8._dequantized import dequantized
from llm_kernels.fp8._problems import FP8

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


class FP8Linear(nn.Module):
    """For inference: a backward pass through it raises. Make one with `from_linear`."""

    # As bytes, since neither pickle nor gloo takes FP8. The state dict has it as `weight`, in FP8.
    weight_bits: Tensor
    weight_scale: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, weight_scale: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        if weight.dtype != FP8:
            raise TypeError(f"weight has dtype {weight.dtype}; it must be {FP8}")
        self.out_features, self.in_features = weight.shape
        self.register_buffer("weight_bits", weight.view(torch.uint8))
        self.register_buffer("weight_scale", weight_scale)
        self.register_buffer("bias", bias)
        self._dtype = torch.bfloat16
        _guard_save_pretrained()

    @classmethod
    def from_linear(cls, linear: nn.Linear) -> Self:
        """Quantises a copy of the weight, with one scale for each output."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"linear must be a torch.nn.Linear, got {type(linear).__name__}")
        if linear.weight.is_meta:
            raise ValueError("linear is on the meta device: load its weight first")
        bias = None if linear.bias is None else linear.bias.detach().to(torch.float32, copy=True)
        layer = cls(*quantize_rowwise(linear.weight.detach()), bias)
        layer._dtype = linear.weight.dtype
        return layer.train(linear.training)

    @property
    def weight(self) -> Tensor:
        """Read-only, and in the original's dtype, to which some models cast the layer's input."""
        return dequantized(self.weight_bits.view(FP8), self.weight_scale, self._dtype)

    def forward(self, x: Tensor) -> Tensor:
        xq, x_scale = _sharing.shared(x) or quantize_rowwise(x)
        if x_scale.requires_grad:
            # The layer refuses the gradient below, which keeps the product off the dispatcher.
            x_scale = x_scale.detach()
        _sharing.share(x, xq, x_scale)
        # Reading them as attributes would cost the host more than the view does.
        buffers: dict[str, Any] = self._buffers
        wq = buffers["weight_bits"].view(FP8)
        y = fp8_gemm(xq, wq, x_scale, buffers["weight_scale"], buffers["bias"])
        device = x.device.type
        is_autocast = device != "meta" and torch.is_autocast_enabled(device)
        y = y.to(torch.get_autocast_dtype(device) if is_autocast else x.dtype)
        return without_gradient(y, "FP8Linear", x)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # As integers the buffers follow `to(device)`, and `half()` does not round them.
        def on_bits(tensor: Tensor) -> Tensor:
            bits = tensor.view(_BITS[tensor.itemsize])
            moved = fn(bits)
            # `type()` casts even integers.
            is_cast = moved.dtype != bits.dtype
            return tensor.to(moved.device) if is_cast else moved.view(tensor.dtype)

        self._dtype = fn(self.weight_scale.new_empty(0, dtype=self._dtype)).dtype
        super()._apply(on_bits, recurse)  # type: ignore[no-untyped-call]
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _guard_save_pretrained()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight"] = destination.pop(f"{prefix}weight_bits").view(FP8)

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        weight, bits, scale, bias = (
            prefix + name for name in ("weight", "weight_bits", "weight_scale", "bias")
        )
        state = dict(state)
        if weight in state:
            wq, state[scale] = self._quantized(weight, state.pop(weight), state.get(scale))
            state[bits] = wq.view(torch.uint8)
        if isinstance(state.get(bias), Tensor):
            state[bias] = state[bias].detach().float()
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        if bits in missing:
            missing[missing.index(bits)] = weight

    def _quantized(self, key: str, weight: Tensor, scale: Tensor | None) -> tuple[Tensor, Tensor]:
        """A state dict's weight in FP8 with its scales, whether it is quantised already or not."""
        if weight.dtype == FP8:
            if scale is None:
                raise ValueError(f"{key} is in FP8, but the state dict has no {key}_scale")
            return weight, scale.float()
        if scale is not None and torch.equal(weight, weight.to(FP8).to(weight.dtype)):
            raise ValueError(
                f"{key} is in {weight.dtype}, but has a scale and only FP8's values: cast it "
                f"back to {FP8}, or leave out {key}_scale if that does not apply"
            )
        own, weight = self.weight_bits, weight.detach()
        return quantize_rowwise(weight if own.is_meta else weight.to(own.device))


def _guard_save_pretrained() -> None:
    """On the class, since a layer does not know the models that hold it.

    `patch` may get only a part of one, and a guard in `state_dict` would miss a call that brings
    its own. For a model without such a layer, nothing changes.
    """
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    if base is None or hasattr(base.save_pretrained, "refuses_fp8_linear"):
        return
    save = base.save_pretrained

    @functools.wraps(save)
    def save_pretrained(model: nn.Module, *arguments: Any, **options: Any) -> Any:
        if any(isinstance(each, FP8Linear) for each in model.modules()):
            raise RuntimeError(
                "this model has FP8Linear layers, whose weights from_pretrained would read without "
                "their scales. Save it before patch(fp8=True), or save its state_dict() and load "
                "that into a patched model"
            )
        return save(model, *arguments, **options)

    vars(save_pretrained)["refuses_fp8_linear"] = True
    base.save_pretrained = save_pretrained
