"""The classifier's weights and tokens, and its logits and gradients from one process in float64."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .._checks import check_form, check_within

_EPS = 1e-6
_ROTARY_BASE = 10000
_HEADS_AT_ONCE = 2
# A tensor's distance from the exact one, relative to that one's length. Rounding in bf16 adds up
# to a few percent over the layers; a missing all-reduce or a wrong shard is off by tens.
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.08}
_SHARDED_DIMENSION = dict.fromkeys(("embedding", "q", "k", "v", "gate", "up"), 0) | {
    "o": 1,
    "down": 1,
}


class Shape(NamedTuple):
    hidden: int
    intermediate: int
    heads: int
    layers: int = 4
    labels: int = 16
    vocabulary: int = 32000


class Problem(NamedTuple):
    shape: Shape
    batch: int
    n_ctx: int
    dtype: torch.dtype
    device: torch.device


def weights(problem: Problem) -> dict[str, Tensor]:
    """The same on every rank, and scaled so that every part of the model matters to the result."""
    shape, device = problem.shape, problem.device
    generator = torch.Generator(device).manual_seed(0)

    def normal(mean: float, deviation: float, *sizes: int) -> Tensor:
        values = torch.empty(sizes, dtype=problem.dtype, device=device)
        return values.normal_(mean, deviation, generator=generator)

    def linear(outputs: int, inputs: int) -> Tensor:
        return normal(0, inputs**-0.5, outputs, inputs)

    hidden, wide = shape.hidden, shape.intermediate
    made = {"embedding": normal(0, 1, shape.vocabulary, hidden)}
    for layer in (f"layers.{index}" for index in range(shape.layers)):
        made |= {f"{layer}.attention.{name}": linear(hidden, hidden) for name in "qkvo"}
        made |= {f"{layer}.feed_forward.{name}": linear(wide, hidden) for name in ("gate", "up")}
        made[f"{layer}.feed_forward.down"] = linear(hidden, wide)
        for block in ("attention", "feed_forward"):
            made[f"{layer}.{block}_norm"] = normal(1, 0.25, hidden)
    made |= {"norm": normal(1, 0.25, hidden), "score": linear(shape.labels, hidden)}
    return {f"{name}.weight": weight for name, weight in made.items()}


def token_ids(problem: Problem) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(
        problem.shape.vocabulary, (problem.batch, problem.n_ctx), generator=generator
    )
    return ids.to(problem.device)


def check(
    logits: Tensor, gradients: Mapping[str, Tensor | None], problem: Problem, part: int, parts: int
) -> None:
    """`gradients` are part `part` of a model that is sharded into `parts`."""
    results = {"logits": logits, **gradients}
    for name, whole in exact(problem).items():
        got = results.get(name)
        if got is None:
            raise AssertionError(f"{name} has no gradient")
        got = got.to_local() if hasattr(got, "to_local") else got
        dimension = _SHARDED_DIMENSION.get(name.removesuffix(".weight").rpartition(".")[2])
        expected = whole if dimension is None else whole.chunk(parts, dimension)[part]
        what = "the tensor of logits" if name == "logits" else f"the gradient of {name}"
        check_form(what, got, problem.dtype, expected.shape)
        check_within(what, (got - expected).norm(), _TOLERANCE[problem.dtype] * whole.norm())


@functools.lru_cache(maxsize=1)
def exact(problem: Problem) -> dict[str, Tensor]:
    """The logits and the gradients of their mean, kept in fp32 for the providers that follow."""
    wide = {name: weight.double().requires_grad_() for name, weight in weights(problem).items()}
    logits = []
    # A sequence at a time, to bound the memory.
    for ids in token_ids(problem):
        scores = _logits(wide, ids, problem.shape)
        (scores.mean() / problem.batch).backward()
        logits.append(scores.detach())
    gradients = {name: weight.grad.float() for name, weight in wide.items()}
    return {"logits": torch.stack(logits).float(), **gradients}


def _logits(wide: Mapping[str, Tensor], ids: Tensor, shape: Shape) -> Tensor:
    def linear(x: Tensor, name: str) -> Tensor:
        return x @ wide[f"{name}.weight"].T

    def norm(x: Tensor, name: str) -> Tensor:
        return x / (x.square().mean(-1, keepdim=True) + _EPS).sqrt() * wide[f"{name}.weight"]

    x = wide["embedding.weight"][ids]
    for layer in (f"layers.{index}" for index in range(shape.layers)):
        normed = norm(x, f"{layer}.attention_norm")
        q, k, v = (
            linear(normed, f"{layer}.attention.{name}").view(len(ids), shape.heads, -1)
            for name in "qkv"
        )
        # A few heads at a time, computed again in backward: all scores take tens of gigabytes.
        groups = zip(*(each.split(_HEADS_AT_ONCE, 1) for each in (q, k, v)), strict=True)
        mixed = [checkpoint(_attention, *group, use_reentrant=False) for group in groups]
        x = x + linear(torch.cat(mixed, 1).flatten(1), f"{layer}.attention.o")
        normed = norm(x, f"{layer}.feed_forward_norm")
        gate, up = (linear(normed, f"{layer}.feed_forward.{name}") for name in ("gate", "up"))
        x = x + linear(gate * gate.sigmoid() * up, f"{layer}.feed_forward.down")
    return linear(norm(x[-1], "norm"), "score")


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    positions = torch.arange(len(q), device=q.device)
    scores = torch.einsum("qhd,khd->hqk", _rotated(q) / q.shape[-1] ** 0.5, _rotated(k))
    shares = scores.masked_fill(positions > positions[:, None], -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", shares, v)


def _rotated(x: Tensor) -> Tensor:
    """Turns the pair of elements i and i + half of each head by position / base^(i / half)."""
    half = x.shape[-1] // 2
    positions, pairs = (torch.arange(n, dtype=x.dtype, device=x.device) for n in (len(x), half))
    angles = positions[:, None, None] / _ROTARY_BASE ** (pairs / half)
    first, second = x[..., :half], x[..., half:]
    cos, sin = angles.cos(), angles.sin()
    return torch.cat((first * cos - second * sin, first * sin + second * cos), -1)
