"""The two functions as torch operators, for tracing."""

import torch
from torch import Tensor

from llm_kernels.fp8 import _eager

quantize_rowwise = torch.library.custom_op(
    "llm_kernels::quantize_rowwise", _eager.quantize_rowwise, mutates_args=()
)
fp8_gemm = torch.library.custom_op("llm_kernels::fp8_gemm", _eager.fp8_gemm, mutates_args=())


@quantize_rowwise.register_fake
def _quantized_like(x: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return _eager.empty_quantized(x)


@fp8_gemm.register_fake
def _product_like(xq: Tensor, wq: Tensor, *others: object) -> Tensor:
    return xq.new_empty((*xq.shape[:-1], wq.shape[0]), dtype=torch.bfloat16)
