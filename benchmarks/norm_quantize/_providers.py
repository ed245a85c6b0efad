"""Every implementation as `(x, weight, eps, residual=...) -> (xq, scale, ...)`.

Each allocates its results, and updates a residual in place.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .._common import import_peer, require_backend, require_gpu

Kernel = Callable[..., tuple[Tensor, ...]]


def load(provider: str) -> Kernel:
    return _vllm() if provider == "vllm" else _ours(provider)


def _ours(backend: str) -> Kernel:
    require_backend(backend)
    import llm_kernels

    if not hasattr(llm_kernels, "rms_norm_quantize"):
        raise NotImplementedError("this commit has no rms_norm_quantize")
    return functools.partial(llm_kernels.rms_norm_quantize, backend=backend)


def _vllm() -> Kernel:
    require_gpu("vLLM")
    operator = import_peer("vllm._custom_ops").rms_norm_dynamic_per_token_quant
    return functools.partial(operator, quant_dtype=torch.float8_e4m3fn)
