"""RMSNorm's inputs, and what float64 says about an output."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_form, check_within

_CHECKED_ROWS = 64
# In units of the dtype's epsilon. Rounding once stays within half of one; vLLM and Liger round
# again after the weight, and a sum that is not rounded before the norm differs by another half.
_TOLERANCE = 2


class Inputs(NamedTuple):
    x: Tensor
    residual: Tensor
    weight: Tensor
    rows: Tensor  # the ones that are checked: evenly spread, the first and last included


@functools.lru_cache(maxsize=1)
def inputs(tokens: int, hidden: int, dtype: torch.dtype, device: torch.device) -> Inputs:
    """Never handed to a kernel: each instance of a case works on its own copies."""
    generator = torch.Generator(device).manual_seed(0)

    def normal(mean: float, deviation: float, *shape: int) -> Tensor:
        values = torch.empty(shape, device=device).normal_(mean, deviation, generator=generator)
        return values.to(dtype)

    rows = torch.linspace(0, tokens - 1, min(tokens, _CHECKED_ROWS), device=device).long()
    x, residual = normal(-2.3, 0.5, tokens, hidden), normal(0, 1, tokens, hidden)
    return Inputs(x, residual, normal(1, 0.25, hidden), rows)


def check(output: Tensor | tuple[Tensor, Tensor], source: Inputs, eps: float) -> None:
    limits = torch.finfo(source.x.dtype)
    for name, (got, exact) in _results(output, source, eps).items():
        allowed = _TOLERANCE * limits.eps * exact.abs().clamp(min=limits.tiny)
        check_within(name, got - exact, allowed)


def relative_error(output: Tensor | tuple[Tensor, Tensor], source: Inputs, eps: float) -> float:
    got, exact = _results(output, source, eps)["the norm"]
    return ((got - exact).norm() / exact.norm()).item()


def _results(
    output: Tensor | tuple[Tensor, Tensor], source: Inputs, eps: float
) -> dict[str, tuple[Tensor, Tensor]]:
    """The checked rows of each result beside their exact values."""
    fused = not isinstance(output, Tensor)
    total = source.x[source.rows].double()
    if fused:
        total += source.residual[source.rows].double()
    norm = total / (total.square().mean(-1, keepdim=True) + eps).sqrt() * source.weight.double()
    expected = {"the norm": norm, "the residual": total} if fused else {"the norm": norm}
    results = {}
    for (name, exact), got in zip(expected.items(), output if fused else [output], strict=True):
        check_form(name, got, source.x.dtype, source.x.shape)
        results[name] = got[source.rows].double(), exact
    return results
