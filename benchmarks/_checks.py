"""How the oracles reject an output."""

import torch
from torch import Tensor


def check_form(name: str, got: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if (got.dtype, got.shape) != (dtype, shape):
        raise AssertionError(f"{name} is {got.dtype} of shape {tuple(got.shape)}")


def check_within(name: str, error: Tensor, allowed: Tensor | float) -> None:
    """Element by element. A NaN fails."""
    worst = (error.abs() / allowed).max().item()
    if not worst <= 1:
        raise AssertionError(f"{name} is off by {worst:.3g} times the tolerance")
