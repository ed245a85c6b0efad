"""Runs RMSNorm on real tensors.

At decode sizes the host's work outlasts the kernel. So all that follows from shapes, strides and
dtypes (checks, backend, tiling) is settled once into a plan, and a call only looks that up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from llm_kernels._backends import Backend, choose_backend
from llm_kernels._memory_layout import VECTOR_BYTES, overlaps_itself, row_stride, span_bytes
from llm_kernels.rmsnorm import _torch
from llm_kernels.rmsnorm._arguments import check_arguments, check_separate
from llm_kernels.rmsnorm._problem import Launcher, Problem

_FASTEST_FIRST: tuple[Backend, ...] = ("cuda", "triton")
_MOST_PLANS = 4096


class _Plan(NamedTuple):
    backend: str
    launch: Launcher | None  # None: the layout needs a packed copy, or no kernel is to run
    spans: tuple[int, ...]  # bytes of x, residual and weight; empty when there is nothing to do


_plans: dict[tuple[Any, ...], _Plan] = {}


def rms_norm(x: Tensor, weight: Tensor, eps: float, backend: str | None) -> Tensor:
    key = (
        x.shape, x.stride(), x.dtype, x.device,
        weight.shape, weight.stride(), weight.dtype, weight.device,
        eps, backend,
    )  # fmt: skip
    try:
        chosen, launch, spans = _plans[key]
    except (KeyError, TypeError):
        chosen, launch, spans = _remember(key, _plan(x, None, weight, eps, backend))
    if launch is not None:
        x_at, weight_at = x.data_ptr(), weight.data_ptr()
        if not (x_at | weight_at) % VECTOR_BYTES:
            y = torch.empty_like(x, memory_format=torch.contiguous_format)
            launch(y, x, x, weight, y.data_ptr(), x_at, x_at, weight_at)
            return y
    if not spans:
        return x.new_empty(x.shape)
    if chosen == "torch":
        return _torch.rms_norm(x, weight, eps)
    return rms_norm(_packed(x), _packed(weight), eps, chosen)


def fused_add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, backend: str | None
) -> None:
    key = (
        x.shape, x.stride(), x.dtype, x.device,
        residual.shape, residual.stride(), residual.dtype, residual.device,
        weight.shape, weight.stride(), weight.dtype, weight.device,
        eps, backend,
    )  # fmt: skip
    try:
        chosen, launch, spans = _plans[key]
    except (KeyError, TypeError):
        chosen, launch, spans = _remember(key, _plan(x, residual, weight, eps, backend))
    if not spans:
        return
    x_span, residual_span, weight_span = spans
    x_at, residual_at, weight_at = x.data_ptr(), residual.data_ptr(), weight.data_ptr()
    if (
        -residual_span < residual_at - x_at < x_span
        or -weight_span < weight_at - x_at < x_span
        or -weight_span < weight_at - residual_at < residual_span
    ):
        check_separate(x=x, residual=residual, weight=weight)
    if launch is not None and not (x_at | residual_at | weight_at) % VECTOR_BYTES:
        launch(x, x, residual, weight, x_at, x_at, residual_at, weight_at)
        # Lets autograd notice if it had saved the old values.
        torch._C._increment_version((x, residual))
    elif chosen == "torch":
        _torch.fused_add_rms_norm(x, residual, weight, eps)
    else:
        packed_x, packed_residual = _packed(x), _packed(residual)
        fused_add_rms_norm(packed_x, packed_residual, _packed(weight), eps, chosen)
        x.copy_(packed_x)
        residual.copy_(packed_residual)


def _plan(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float, backend: str | None
) -> _Plan:
    fused = residual is not None
    others = {"weight": weight} if residual is None else {"residual": residual, "weight": weight}
    check_arguments(x, others, eps, backend)
    chosen = choose_backend(backend, x.device, _FASTEST_FIRST)
    if x.numel() == 0 or x.is_meta:
        return _Plan(chosen, None, ())
    residual = x if residual is None else residual
    for name, written in {"x": x, "residual": residual}.items():
        if fused and overlaps_itself(written):
            raise ValueError(f"elements of {name} share memory, and the kernel works in place")

    spans = span_bytes(x), span_bytes(residual), span_bytes(weight)
    x_stride, residual_stride = row_stride(x), row_stride(residual)
    walkable = x_stride is not None and residual_stride is not None and row_stride(weight)
    if chosen == "torch" or not walkable:
        return _Plan(chosen, None, spans)
    assert x_stride is not None and residual_stride is not None
    hidden = x.shape[-1]
    problem = Problem(
        rows=x.numel() // hidden,
        hidden=hidden,
        dtype=x.dtype,
        device=x.device,
        eps=float(eps),
        fused=fused,
        out_stride=x_stride if fused else hidden,
        x_stride=x_stride,
        residual_stride=residual_stride,
    )
    return _Plan(chosen, _launcher_factory(chosen)(problem), spans)


def _launcher_factory(backend: str) -> Callable[[Problem], Launcher]:
    # Imported on first use: each backend needs a package that the other does not.
    if backend == "cuda":
        from llm_kernels.rmsnorm import _cuda

        return _cuda.launcher
    from llm_kernels.rmsnorm import _triton

    return _triton.launcher


def _remember(key: tuple[Any, ...], plan: _Plan) -> _Plan:
    if len(_plans) >= _MOST_PLANS:
        _plans.clear()
    _plans[key] = plan
    return plan


def _packed(tensor: Tensor) -> Tensor:
    """A contiguous copy at a fresh, and so aligned, address."""
    return tensor.clone(memory_format=torch.contiguous_format)
