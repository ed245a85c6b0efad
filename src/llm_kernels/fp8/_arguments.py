"""Checks that name a wrong argument before anything is launched."""

from numbers import Real

import torch
from torch import Tensor

from llm_kernels._backends import check_backend_name
from llm_kernels._distributed import refuse_dtensor
from llm_kernels.fp8._problems import FP8, LARGEST_SIZE

_WIDE = (torch.float16, torch.bfloat16, torch.float32)


def check_quantize(x: Tensor, bounds: Tensor | None, bound: object, backend: object) -> None:
    """`scale_ub` is `bounds` if it is a tensor, and otherwise `bound`."""
    _check_tensor("x", x, _WIDE)
    if x.dim() == 0:
        raise ValueError("x has shape (); it needs a last dimension to scale along")
    if bounds is not None:
        _check_tensor("scale_ub", bounds, (torch.float32,))
        _check_device("scale_ub", bounds, "x", x)
        if bounds.numel() != 1:
            raise ValueError(f"scale_ub has shape {tuple(bounds.shape)}; it must hold one element")
    if bound is not None:
        check_bound(bound)
    check_backend_name(backend)


def check_bound(bound: object) -> None:
    if not isinstance(bound, (float, int, Real)):
        raise TypeError(f"scale_ub must be a number, a tensor or None, got {type(bound).__name__}")
    # While tracing, it may be symbolic. The operator checks again with its value.
    if not torch.compiler.is_compiling() and not float(bound) > 0:
        raise ValueError(f"scale_ub must be positive, got {bound}")


def check_gemm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None,
    fast_accum: object,
    backend: object,
) -> None:
    _check_tensor("xq", xq, (FP8,))
    _check_tensor("wq", wq, (FP8,))
    _check_device("wq", wq, "xq", xq)
    if xq.dim() == 0 or wq.dim() != 2 or xq.shape[-1] != wq.shape[1]:
        raise ValueError(
            f"xq has shape {tuple(xq.shape)} and wq {tuple(wq.shape)}; "
            "they must be [..., K] and [N, K], with the same K"
        )
    _check_scale("x_scale", x_scale, "xq", xq)
    _check_scale("w_scale", w_scale, "wq", wq)
    if bias is not None:
        _check_tensor("bias", bias, (torch.bfloat16, torch.float32))
        _check_device("bias", bias, "xq", xq)
        if bias.shape != wq.shape[:1]:
            raise ValueError(
                f"bias has shape {tuple(bias.shape)}, but wq of shape {tuple(wq.shape)} "
                f"needs {tuple(wq.shape[:1])}"
            )
    check_options(fast_accum, backend)


def check_options(fast_accum: object, backend: object) -> None:
    if not isinstance(fast_accum, bool):
        raise TypeError(f"fast_accum must be True or False, got {fast_accum!r}")
    check_backend_name(backend)


def check_sizes(**sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int):
            raise TypeError(f"{name} must be an integer, got {type(size).__name__}")
        if not 0 < size <= LARGEST_SIZE:
            raise ValueError(f"{name} must be from 1 to {LARGEST_SIZE}, got {size}")


def _check_scale(name: str, scale: Tensor, operand_name: str, operand: Tensor) -> None:
    _check_tensor(name, scale, (torch.float32,))
    _check_device(name, scale, operand_name, operand)
    leading, rows = tuple(operand.shape[:-1]), 1
    for size in leading:
        rows = rows * size
    # Other libraries flatten the rows, or keep a last dimension of one.
    shape = tuple(scale.shape)
    if not (shape == leading or shape == (*leading, 1) or shape == (rows,) or shape == (rows, 1)):
        raise ValueError(
            f"{name} has shape {shape}, but {operand_name} of shape {tuple(operand.shape)} "
            f"needs one scale for each row: {leading}"
        )


def _check_tensor(name: str, tensor: object, dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
    refuse_dtensor(name, tensor)
    if tensor.dtype not in dtypes:
        allowed = " or ".join(str(dtype) for dtype in dtypes)
        raise TypeError(f"{name} has dtype {tensor.dtype}; it must be {allowed}")


def _check_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(
            f"{name} is on device {tensor.device}, but {other_name} is on {other.device}"
        )
