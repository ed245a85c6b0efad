"""The three forms as torch operators, for tracing."""

import torch
from torch import Tensor

from llm_kernels.fp8._eager import empty_quantized
from llm_kernels.norm_quantize import _eager

quantize = torch.library.custom_op(
    "llm_kernels::rms_norm_quantize", _eager.quantize, mutates_args=()
)
add_and_quantize = torch.library.custom_op(
    "llm_kernels::add_rms_norm_quantize", _eager.add_and_quantize, mutates_args=("residual",)
)
norm_and_quantize = torch.library.custom_op(
    "llm_kernels::rms_norm_and_quantize", _eager.norm_and_quantize, mutates_args=()
)


@quantize.register_fake
@add_and_quantize.register_fake
def _quantized_like(x: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return empty_quantized(x)


@norm_and_quantize.register_fake
def _norm_and_quantized_like(x: Tensor, *others: object) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), *empty_quantized(x)
