"""Settles all that follows from shapes, strides and dtypes: the checks, the backend, the tiling."""

from typing import NamedTuple

from torch import Tensor

from llm_kernels._backends import Backend, choose_backend
from llm_kernels._devices import is_hopper_or_newer, multiprocessors
from llm_kernels._memory_layout import overlaps_itself, row_stride, span_bytes
from llm_kernels.rmsnorm._arguments import check_arguments
from llm_kernels.rmsnorm._problem import BackwardKernels, BackwardProblem, Launcher, Problem

_FASTEST_FIRST: tuple[Backend, ...] = ("cuda", "triton")
# The CUDA kernels take one dtype, so for an fp32 weight they get x in fp32 too.
WIDENED = "cuda, in fp32"
# Of rows, of elements in a row and between rows. Their products are 64-bit.
_MOST = 2**31 - 1


class Plan(NamedTuple):
    backend: str
    launch: Launcher | None  # None: the layout needs a packed copy, or no kernel is to run
    spans: tuple[int, ...]  # bytes of x, residual and weight; empty when there is nothing to do


class BackwardPlan(NamedTuple):
    backend: str
    kernels: BackwardKernels | None  # None: as for `Plan.launch`
    walkable: tuple[bool, ...]  # whether upstream, x and weight can be read where they lie


def plain(x: Tensor, weight: Tensor, eps: float, backend: str | None, fp8: bool = False) -> Plan:
    check_arguments(x, {"weight": weight}, eps, backend)
    return _plan(x, x, weight, eps, backend, is_fused=False, fp8=fp8)


def fused(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, backend: str | None, fp8: bool = False
) -> Plan:
    check_arguments(x, {"residual": residual, "weight": weight}, eps, backend)
    for name, written in (({} if fp8 else {"x": x}) | {"residual": residual}).items():
        if written.numel() and overlaps_itself(written):
            raise ValueError(f"elements of {name} share memory, and the kernel works in place")
    return _plan(x, residual, weight, eps, backend, is_fused=True, fp8=fp8)


def backward(
    upstream: Tensor, x: Tensor, weight: Tensor, eps: float, backend: str | None
) -> BackwardPlan:
    check_arguments(x, {"upstream": upstream, "weight": weight}, eps, backend)
    chosen = _backend(backend, x, weight)
    if x.numel() == 0 or chosen in ("torch", WIDENED):
        return BackwardPlan(chosen, None, ())
    rows, hidden = _rows_and_hidden(x)
    strides = [row_stride(tensor) for tensor in (upstream, x, weight)]
    walkable = tuple(stride is not None and stride <= _MOST for stride in strides)
    if not all(walkable):
        return BackwardPlan(chosen, None, walkable)
    problem = BackwardProblem(
        rows=rows,
        hidden=hidden,
        dtype=x.dtype,
        device=x.device,
        eps=float(eps),
        upstream_stride=strides[0] or 0,
        x_stride=strides[1] or 0,
        multiprocessors=multiprocessors(x.device),
    )
    return BackwardPlan(chosen, _backward_kernels(chosen, problem), walkable)


def _plan(
    x: Tensor,
    residual: Tensor,
    weight: Tensor,
    eps: float,
    backend: str | None,
    is_fused: bool,
    fp8: bool,
) -> Plan:
    chosen = _backend(backend, x, weight)
    if x.numel() == 0 or x.is_meta:
        return Plan(chosen, None, ())
    spans = span_bytes(x), span_bytes(residual), span_bytes(weight)
    if chosen in ("torch", WIDENED):
        return Plan(chosen, None, spans)

    rows, hidden = _rows_and_hidden(x)
    x_stride, residual_stride = row_stride(x), row_stride(residual)
    if x_stride is None or residual_stride is None or row_stride(weight) is None:
        return Plan(chosen, None, spans)
    if max(x_stride, residual_stride) > _MOST:
        return Plan(chosen, None, spans)
    problem = Problem(
        rows=rows,
        hidden=hidden,
        dtype=x.dtype,
        device=x.device,
        eps=float(eps),
        fused=is_fused,
        x_stride=x_stride,
        residual_stride=residual_stride,
        multiprocessors=multiprocessors(x.device),
        has_clusters=is_hopper_or_newer(x.device),
        quantized=fp8,
    )
    return Plan(chosen, _launcher(chosen, problem), spans)


def _backend(backend: str | None, x: Tensor, weight: Tensor) -> str:
    if weight.dtype == x.dtype:
        return choose_backend(backend, x.device, _FASTEST_FIRST)
    chosen = choose_backend(backend, x.device, _FASTEST_FIRST[::-1])
    return WIDENED if chosen == "cuda" else chosen


def _rows_and_hidden(x: Tensor) -> tuple[int, int]:
    hidden = x.shape[-1]
    rows = x.numel() // hidden
    if max(rows, hidden) > _MOST:
        raise ValueError(f"x has shape {tuple(x.shape)}: over 2**31 - 1 rows, or elements in a row")
    return rows, hidden


def _launcher(backend: str, problem: Problem) -> Launcher:
    # Imported on first use: each backend needs a package that the other does not.
    if backend == "cuda":
        from llm_kernels.rmsnorm import _cuda

        return _cuda.launcher(problem)
    from llm_kernels.rmsnorm import _triton

    return _triton.launcher(problem)


def _backward_kernels(backend: str, problem: BackwardProblem) -> BackwardKernels:
    if backend == "cuda":
        from llm_kernels.rmsnorm import _cuda_backward

        return _cuda_backward.kernels(problem)
    from llm_kernels.rmsnorm import _triton_backward

    return _triton_backward.kernels(problem)
