"""Checks that name a wrong argument before anything is written."""

from itertools import combinations
from numbers import Real

import torch
from torch import Tensor

from llm_kernels._backends import check_backend_name
from llm_kernels._memory_layout import share_memory

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_LARGEST_FP32 = torch.finfo(torch.float32).max


def check_arguments(x: Tensor, others: dict[str, Tensor], eps: float, backend: object) -> None:
    """`others` holds "weight" and, shaped like `x`, any "residual" or "upstream"."""
    for name, tensor in {"x": x, **others}.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    if x.dtype not in _DTYPES:
        raise TypeError(f"x has dtype {x.dtype}; float16, bfloat16 and float32 are supported")
    if x.dim() == 0:
        raise ValueError("x has shape (); it needs a last dimension to normalise over")
    for name, tensor in others.items():
        allowed = (x.dtype, torch.float32) if name == "weight" else (x.dtype,)
        if tensor.dtype not in allowed:
            raise TypeError(f"{name} has dtype {tensor.dtype}, but x has {x.dtype}")
        if tensor.device != x.device:
            raise ValueError(f"{name} is on device {tensor.device}, but x is on {x.device}")
        expected = x.shape[-1:] if name == "weight" else x.shape
        if tensor.shape != expected:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}, but x of shape {tuple(x.shape)} "
                f"needs {tuple(expected)}"
            )
    if not isinstance(eps, (float, int, Real)):
        raise TypeError(f"eps must be a number, got {type(eps).__name__}")
    # While tracing, eps may be symbolic. The operator checks again with its value.
    if not torch.compiler.is_compiling() and not 0 <= eps <= _LARGEST_FP32:
        raise ValueError(f"eps must be finite and not negative, got {eps}")
    check_backend_name(backend)


def check_separate(**tensors: Tensor) -> None:
    for first, second in combinations(tensors, 2):
        if share_memory(tensors[first], tensors[second]):
            raise ValueError(f"{first} and {second} share memory, and the kernel works in place")
