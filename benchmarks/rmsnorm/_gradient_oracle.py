"""The inputs of RMSNorm's backward pass, and what float64 autograd says about its results."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_form, check_within
from . import _oracle

_ROWS_AT_ONCE = 4096
# A vector's distance from the exact one, in the dtype's epsilon times its length. One rounding
# gives about 0.2. Liger also rounds products on the way, which gives about twice that.
_TOLERANCE = 1


class Inputs(NamedTuple):
    x: Tensor
    upstream: Tensor
    weight: Tensor
    rows: Tensor  # the ones that are checked


@functools.lru_cache(maxsize=1)
def inputs(tokens: int, hidden: int, dtype: torch.dtype, device: torch.device) -> Inputs:
    x, noise, weight, rows = _oracle.inputs(tokens, hidden, dtype, device)
    # Noise alone is almost orthogonal to x, and would hide a kernel that omits the projection.
    return Inputs(x, noise + 0.5, weight, rows)


def check(
    y: Tensor, x_gradient: Tensor, weight_gradient: Tensor, source: Inputs, eps: float
) -> None:
    exact_y, exact_x, _ = _exact(source, source.rows, eps)
    starts = range(0, len(source.x), _ROWS_AT_ONCE)
    exact_weight = sum(_exact(source, slice(s, s + _ROWS_AT_ONCE), eps)[2] for s in starts)
    for name, got, like, rows, exact in [
        ("the norm", y, source.x, source.rows, exact_y),
        ("x's gradient", x_gradient, source.x, source.rows, exact_x),
        ("the weight's gradient", weight_gradient, source.weight, slice(None), exact_weight),
    ]:
        check_form(name, got, like.dtype, like.shape)
        allowed = _TOLERANCE * torch.finfo(like.dtype).eps * exact.norm(dim=-1)
        check_within(name, (got[rows].double() - exact).norm(dim=-1), allowed)


def _exact(source: Inputs, rows: Tensor | slice, eps: float) -> tuple[Tensor, ...]:
    x, weight = source.x[rows].double().requires_grad_(), source.weight.double().requires_grad_()
    y = x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight
    return y.detach(), *torch.autograd.grad(y, (x, weight), source.upstream[rows].double())
