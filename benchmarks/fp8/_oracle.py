"""The FP8 benchmarks' inputs, and what float64 says about an output."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_form, check_within

_FP8 = torch.float8_e4m3fn
_LARGEST_FP8 = 448
_CHECKED_ROWS = 64
_PRECISE_COLUMNS = 128


class Product(NamedTuple):
    """Never handed to a kernel: each instance of a case works on its own copies."""

    original: tuple[Tensor, Tensor]  # x and w in bf16
    quantized: tuple[Tensor, Tensor, Tensor, Tensor]  # xq, wq and their scales
    exact: dict[bool, Tensor]  # the checked rows of the result, by whether it is of `quantized`


@functools.lru_cache(maxsize=1)
def activations(tokens: int, hidden: int, device: torch.device) -> Tensor:
    return _rows_of_many_sizes(tokens, hidden, device, seed=0)


@functools.lru_cache(maxsize=1)
def product(m: int, n: int, k: int, device: torch.device) -> Product:
    x, w = activations(m, k, device), _rows_of_many_sizes(n, k, device, seed=1)
    (xq, x_scale), (wq, w_scale) = _quantized(x), _quantized(w)
    exact = {
        False: _checked(x) @ w.double().T,
        True: _checked(xq) @ wq.double().T * _checked(x_scale)[:, None] * w_scale,
    }
    return Product((x, w), (xq, wq, x_scale, w_scale), exact)


def check_product(y: Tensor, source: Product, is_quantized: bool, fast_accum: bool) -> None:
    x, w = source.original
    check_form("the product", y, torch.bfloat16, (len(x), len(w)))
    exact, (*_, x_scale, w_scale) = source.exact[is_quantized], source.quantized
    scales = _checked(x_scale)[:, None] * w_scale
    typical = (exact / scales).square().mean().sqrt() * scales
    # FP8 tensor cores truncate their running sums, by more the longer they keep them.
    kept = x.shape[1] if fast_accum and is_quantized and y.is_cuda else _PRECISE_COLUMNS
    truncation = 2**-7 + kept * 2**-18
    allowed = exact.abs() * 2**-8 + (exact.abs() + typical) * truncation
    error = _checked(y) - exact
    check_within("the product", error, allowed)
    # Single elements stray far, so a small error in all of them needs a bound of its own.
    check_within("the product as a whole", error.norm(), exact.norm() * (2**-8 + kept * 2**-21))


def product_error(y: Tensor, source: Product, is_quantized: bool) -> float:
    exact = source.exact[is_quantized]
    return ((_checked(y) - exact).norm() / exact.norm()).item()


def check_quantized(xq: Tensor, scale: Tensor, x: Tensor) -> None:
    check_form("xq", xq, _FP8, x.shape)
    check_form("the scale", scale.flatten(), torch.float32, x.shape[:1])
    exact_scale = _checked(x).abs().amax(1) / _LARGEST_FP8
    check_within("the scale", _checked(scale.flatten()) - exact_scale, exact_scale * 2**-22)
    exact = _checked(x) / exact_scale[:, None]
    half_step = (exact.abs().clamp(min=2**-6).log2().floor() - 4).exp2()
    # The margin lets a near-tie fall either way, as it does after a reciprocal.
    check_within("xq", _checked(xq) - exact, half_step * 1.001)


def quantization_error(xq: Tensor, scale: Tensor, x: Tensor) -> float:
    restored = _checked(xq) * _checked(scale.flatten())[:, None]
    return ((restored - _checked(x)).norm() / _checked(x).norm()).item()


def _rows_of_many_sizes(rows: int, columns: int, device: torch.device, seed: int) -> Tensor:
    """Normal values. Rows differ up to fourfold, so that a misplaced scale shows."""
    generator = torch.Generator(device).manual_seed(seed)
    sizes = torch.empty(rows, 1, device=device).uniform_(0.5, 2, generator=generator)
    return torch.randn(rows, columns, device=device, generator=generator).mul_(sizes).bfloat16()


def _quantized(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(1).float() / _LARGEST_FP8
    return (x / scale[:, None]).clamp_(-_LARGEST_FP8, _LARGEST_FP8).to(_FP8), scale


def _checked(tensor: Tensor) -> Tensor:
    """The rows that are checked, in float64: evenly spread, the first and last included."""
    count = len(tensor)
    rows = torch.linspace(0, count - 1, min(count, _CHECKED_ROWS), device=tensor.device).long()
    raw = tensor.view(torch.uint8) if tensor.dtype == _FP8 else tensor
    return raw[rows].view(tensor.dtype).double()
