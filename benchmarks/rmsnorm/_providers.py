"""Every RMSNorm implementation behind the same two signatures.

plain:  (x, weight, eps) -> y
fused:  (x, residual, weight, eps) -> (y, x + residual), in place where the provider can
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._common import import_peer, require_backend, require_cute, require_gpu

Kernel = Callable[..., object]


@functools.cache
def load(provider: str, fused: bool) -> Kernel:
    return _LOADERS[provider](fused)


def _ours(backend: str, fused: bool) -> Kernel:
    require_backend(backend)
    import llm_kernels

    function = llm_kernels.fused_add_rms_norm if fused else llm_kernels.rms_norm
    return functools.partial(function, backend=backend)


def _vllm(fused: bool) -> Kernel:
    require_gpu("vLLM")
    # The CUDA operators themselves: vLLM's RMSNorm module may dispatch to plain PyTorch.
    operators = import_peer("vllm._custom_ops")

    def plain(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        y = torch.empty_like(x)
        operators.rms_norm(y, x, weight, eps)
        return y

    def with_residual(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> object:
        operators.fused_add_rms_norm(x, residual, weight, eps)
        return x, residual

    return with_residual if fused else plain


def _liger(fused: bool) -> Kernel:
    require_gpu("Liger")
    operators = import_peer("liger_kernel.ops")
    if fused:
        return operators.LigerFusedAddRMSNormFunction.apply
    return operators.LigerRMSNormFunction.apply


def _liger_cute(fused: bool) -> Kernel:
    require_cute()
    functions = import_peer("liger_kernel.functional")
    if fused:
        return functools.partial(functions.fused_add_rms_norm, impl="nvidia-cutedsl")
    # As in Liger's module, x's gradient takes the place of the upstream one.
    return functools.partial(functions.rms_norm, in_place=True, impl="nvidia-cutedsl")


def _quack(fused: bool) -> Kernel:
    require_gpu("quack")
    rmsnorm = import_peer("quack").rmsnorm

    def plain(x: Tensor, weight: Tensor, eps: float) -> object:
        return rmsnorm(x, weight, eps=eps)

    def with_residual(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> object:
        return rmsnorm(x, weight, residual=residual, eps=eps, prenorm=True)

    return with_residual if fused else plain


def _flashinfer(overlaps: bool, fused: bool) -> Kernel:
    require_gpu("FlashInfer")
    flashinfer = import_peer("flashinfer")

    def with_residual(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> object:
        flashinfer.fused_add_rmsnorm(x, residual, weight, eps, enable_pdl=overlaps)
        return x, residual

    return with_residual if fused else functools.partial(flashinfer.rmsnorm, enable_pdl=overlaps)


def _aten_plain(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def _aten_fused(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> object:
    return _aten_plain(residual.add_(x), weight, eps), residual


def _aten(fused: bool) -> Kernel:
    return _aten_fused if fused else _aten_plain


def _compiled(fused: bool) -> Kernel:
    require_gpu("torch.compile as a peer")

    def with_residual(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> object:
        # Out of place, which Inductor fuses into one kernel.
        total = x + residual
        return _aten_plain(total, weight, eps), total

    return torch.compile(with_residual if fused else _aten_plain, dynamic=False, fullgraph=True)


_LOADERS: dict[str, Callable[[bool], Kernel]] = {
    "triton": functools.partial(_ours, "triton"),
    "cuda": functools.partial(_ours, "cuda"),
    "torch": functools.partial(_ours, "torch"),
    "vllm": _vllm,
    "F.rms_norm": _aten,
    "liger": _liger,
    "torch.compile": _compiled,
    "liger cute": _liger_cute,
    "quack": _quack,
    "flashinfer": functools.partial(_flashinfer, True),
    "flashinfer alone": functools.partial(_flashinfer, False),
}
