"""Every FP8 implementation behind the same two signatures.

gemm:       (xq, wq, x_scale, w_scale) -> y, except that the bf16 matmul takes (x, w)
quantizer:  (x) -> (xq, scale)
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._common import import_peer, require_backend, require_gpu

Kernel = Callable[..., object]


@functools.cache
def gemm(provider: str, fast_accum: bool) -> Kernel:
    if provider == "bf16 matmul":
        return functional.linear
    _require_fp8()
    if provider == "torch._scaled_mm":
        return _scaled_mm(fast_accum)
    if provider == "vllm":
        return _cutlass()
    require_backend(provider)
    if provider == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        raise NotImplementedError("the cuda backend of fp8_gemm needs compute capability 9.0")
    import llm_kernels

    return functools.partial(llm_kernels.fp8_gemm, fast_accum=fast_accum, backend=provider)


@functools.cache
def quantizer(provider: str) -> Kernel:
    _require_fp8()
    if provider == "vllm":
        require_gpu("vLLM")
        quantize = import_peer("vllm._custom_ops").scaled_fp8_quant
        return functools.partial(quantize, use_per_token_if_dynamic=True)
    require_backend(provider)
    import llm_kernels

    return functools.partial(llm_kernels.quantize_rowwise, backend=provider)


def _require_fp8() -> None:
    if torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 9):
        raise NotImplementedError("FP8 needs compute capability 8.9 or newer")


def _scaled_mm(fast_accum: bool) -> Kernel:
    require_gpu("torch._scaled_mm with a scale for each row")

    def multiply(xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        scales = x_scale[:, None], w_scale[None, :]
        return torch._scaled_mm(
            xq, wq.T, *scales, out_dtype=torch.bfloat16, use_fast_accum=fast_accum
        )

    return multiply


def _cutlass() -> Kernel:
    require_gpu("vLLM")
    operators = import_peer("vllm._custom_ops")

    def multiply(xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor) -> object:
        scales = x_scale[:, None], w_scale[:, None]
        return operators.cutlass_scaled_mm(xq, wq.T, *scales, torch.bfloat16)

    return multiply
