"""Every rank's inputs, and what one process computes from all of them in float64."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_form, check_within

# A layer's distance from the exact one, relative to that one's length and per sqrt(ranks). One
# rounding to fp16 gives about 2e-4, and an all-reduce rounds after every addition.
_TOLERANCE = {torch.float16: 2e-3, torch.float32: 2e-5}


class Size(NamedTuple):
    batch: int
    input: int
    hidden: int
    layers: int


def collective_inputs(
    size: Size, computation: str, rank: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    normal = _sampler(rank, device)
    x, bias = normal(1, size.batch, size.input), normal(1, size.hidden)
    if computation == "mul":
        return x, normal(1, size.layers, size.input), bias
    return x, normal(size.input**-0.5, size.layers, size.input, size.hidden), bias


def collective_outputs(
    size: Size,
    computation: str,
    collective: str,
    activation: str,
    rank: int,
    world_size: int,
    device: torch.device,
) -> Tensor:
    """Of `rank`, as `[layers, rows, columns]`."""
    computed = []
    for sender in range(world_size):
        x, weights, bias = map(Tensor.double, collective_inputs(size, computation, sender, device))
        product = torch.einsum("bi,li->lbi" if computation == "mul" else "bi,lih->lbh", x, weights)
        computed.append(product + bias if computation == "addmm" else product)
    share = size.batch // world_size
    if collective == "all_to_all":
        computed = [each[:, rank * share : (rank + 1) * share] for each in computed]
    received = sum(computed) if collective == "all_reduce" else torch.cat(computed, 1)
    return getattr(torch, activation)(received)


def gemm_pair_inputs(size: Size, rank: int, device: torch.device) -> tuple[Tensor, ...]:
    """A, B, C, E and F."""
    normal = _sampler(rank, device)
    return (
        normal(1, size.input, size.batch),
        normal(size.input**-0.5, size.layers, size.hidden, size.input),
        normal(1, size.hidden, size.batch),
        normal(size.hidden**-0.5, size.layers, size.input, size.hidden),
        normal(1, size.input, size.batch),
    )


def gemm_pair_outputs(
    size: Size, alpha: float, beta: float, world_size: int, device: torch.device
) -> Tensor:
    total = torch.zeros((), dtype=torch.float64, device=device)
    for sender in range(world_size):
        a, b, c, e, f = map(Tensor.double, gemm_pair_inputs(size, sender, device))
        d = alpha * (b @ a) + beta * c
        total = total + alpha * (e @ d) + beta * f
    return total


def check(outputs: list[Tensor], exact: Tensor, world_size: int) -> None:
    got = torch.stack(outputs)
    check_form("the stack of outputs", got, _dtype(exact.device), exact.shape)
    allowed = _TOLERANCE[got.dtype] * world_size**0.5 * exact.norm(dim=(1, 2))
    shares = (got.double() - exact).norm(dim=(1, 2)) / allowed.clamp(min=1e-7)
    check_within(f"layer {shares.argmax()}", shares, 1)


def _dtype(device: torch.device) -> torch.dtype:
    # Most CPUs emulate fp16 products, which would drown out the collectives.
    return torch.float16 if device.type == "cuda" else torch.float32


def _sampler(rank: int, device: torch.device) -> Callable[..., Tensor]:
    generator = torch.Generator(device).manual_seed(rank)

    def normal(deviation: float, *shape: int) -> Tensor:
        return (torch.randn(shape, generator=generator, device=device) * deviation).to(
            _dtype(device)
        )

    return normal
