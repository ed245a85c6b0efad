"""FP8 matrix products with one scale for each row of either operand."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from llm_kernels._backends import Backend
from llm_kernels._inference import without_gradient
from llm_kernels._routing import route, unsupported_transform
from llm_kernels.fp8 import _dispatch, _eager, _ops
from llm_kernels.fp8._arguments import check_gemm, check_options, check_quantize, check_sizes
from llm_kernels.fp8._problems import Gpu, Shape

__all__ = ["explain_fp8_gemm", "fp8_gemm", "quantize_rowwise"]


def quantize_rowwise(
    x: Tensor, scale_ub: float | Tensor | None = None, *, backend: Backend | None = None
) -> tuple[Tensor, Tensor]:
    """Rounds `x`, `[..., K]` in fp16, bf16 or fp32, to e4m3. Returns `(xq, scale)`.

    `scale` is fp32 `[...]`: a row's largest magnitude, held between 1e-12 and `scale_ub`, over 448.
    `xq` is `x / scale`, clamped to +-448. `scale_ub` is a number or a one-element fp32 tensor.
    For inference: a backward pass through `scale` raises. A `Parameter` counts as frozen instead.
    """
    bounds, bound = (scale_ub, None) if isinstance(scale_ub, Tensor) else (None, scale_ub)
    way = route(x) if bounds is None else route(x, bounds)
    if way == "direct":
        return _eager.quantize_rowwise(x, bounds, bound, backend)
    if way == "transform":
        raise unsupported_transform("FP8 quantisation")
    if way == "autograd":
        xq, scale = _eager.quantize_rowwise(x, bounds, bound, backend)
    else:
        check_quantize(x, bounds, bound, backend)
        bounds = None if bounds is None else bounds.detach()
        xq, scale = _ops.quantize_rowwise(x.detach(), bounds, bound, backend)
    is_weight = isinstance(x, torch.nn.Parameter)
    return xq, scale if is_weight else without_gradient(scale, "quantize_rowwise", x)


def fp8_gemm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None = None,
    *,
    fast_accum: bool = True,
    backend: Backend | None = None,
) -> Tensor:
    """`x_scale[m] * w_scale[n] * sum(xq[m] * wq[n]) + bias[n]`, as a new bf16 tensor `[..., N]`.

    `xq` is `[..., K]` and `wq` `[N, K]`, with their scales as `quantize_rowwise` returns them.
    `bias` is bf16 or fp32. `fast_accum` leaves the sums in the tensor cores' short accumulators;
    without it they move to fp32 every 128 columns. For inference: a backward pass raises.
    """
    way = route(xq, wq, x_scale, w_scale) if bias is None else route(xq, wq, x_scale, w_scale, bias)
    if way == "direct":
        return _eager.fp8_gemm(xq, wq, x_scale, w_scale, bias, fast_accum, backend)
    if way == "transform":
        raise unsupported_transform("fp8_gemm")
    check_gemm(xq, wq, x_scale, w_scale, bias, fast_accum, backend)
    operands = (xq, wq, x_scale, w_scale) if bias is None else (xq, wq, x_scale, w_scale, bias)
    with torch.no_grad():
        y = _ops.fp8_gemm(xq, wq, x_scale, w_scale, bias, fast_accum, backend)
    return without_gradient(y, "fp8_gemm", *operands)


def explain_fp8_gemm(
    m: int,
    n: int,
    k: int,
    *,
    fast_accum: bool = True,
    backend: Backend | None = None,
    device: torch.device | str | int | None = None,
) -> dict[str, Any]:
    """What `fp8_gemm` runs for a shape on `device`, by default the current GPU or else the CPU.

    The keys are "backend", "config", "source" ("table", "rule", or None where there is nothing to
    choose) and "reason". The fields of "config" and the wording of "reason" may change.
    """
    check_sizes(m=m, n=n, k=k)
    check_options(fast_accum, backend)
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(device)
    chosen = _dispatch.gemm_backend(backend, device)
    if chosen == "torch":
        reason = "the torch backend has no configurations"
        return {"backend": chosen, "config": {}, "source": None, "reason": reason}
    config, source, reason = _dispatch.choose(Shape(m, n, k), fast_accum, chosen, Gpu.of(device))
    return {"backend": chosen, "config": asdict(config), "source": source, "reason": reason}
