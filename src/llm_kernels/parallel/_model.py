"""A Llama-style sequence classifier, and its training step."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from llm_kernels.rmsnorm import rms_norm

EPS = 1e-6
_ROTARY_BASE = 10000


@dataclass(frozen=True)
class Architecture:
    hidden: int
    intermediate: int
    heads: int
    layers: int = 4
    labels: int = 16
    vocabulary: int = 32000

    def __post_init__(self) -> None:
        if self.hidden % (2 * self.heads):
            raise ValueError(
                f"hidden {self.hidden} must give each of {self.heads} heads an even size"
            )


class _Norm(nn.Module):
    def __init__(self, hidden: int, fused: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden))
        self.fused = fused

    def forward(self, x: Tensor) -> Tensor:
        if self.fused:
            return rms_norm(x, self.weight, EPS)
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS)
        return self.weight * normed.to(x.dtype)


class _Attention(nn.Module):
    def __init__(self, hidden: int, heads: int, flash: bool) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(hidden, hidden, bias=False) for _ in range(4))
        self.head_size, self.flash = hidden // heads, flash

    def forward(self, x: Tensor) -> Tensor:
        # Sharded, the projections give this rank's heads only.
        q, k, v = (
            project(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for project in (self.q, self.k, self.v)
        )
        q, k = _rotated(q), _rotated(k)
        if self.flash:
            # Named, so that torch raises where it would otherwise pick another kernel.
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = (q * self.head_size**-0.5) @ k.mT + _causal_mask(q.shape[2], q.dtype, q.device)
            mixed = scores.softmax(-1) @ v
        output: Tensor = self.o(mixed.transpose(1, 2).flatten(2))
        return output


class _FeedForward(nn.Module):
    def __init__(self, hidden: int, intermediate: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(hidden, intermediate, bias=False) for _ in range(2))
        self.down = nn.Linear(intermediate, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(functional.silu(self.gate(x)) * self.up(x))
        return output


class _Layer(nn.Module):
    def __init__(self, shape: Architecture, fused_norm: bool, flash_attention: bool) -> None:
        super().__init__()
        self.attention_norm = _Norm(shape.hidden, fused_norm)
        self.attention = _Attention(shape.hidden, shape.heads, flash_attention)
        self.feed_forward_norm = _Norm(shape.hidden, fused_norm)
        self.feed_forward = _FeedForward(shape.hidden, shape.intermediate)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        output: Tensor = x + self.feed_forward(self.feed_forward_norm(x))
        return output


class Classifier(nn.Module):
    """From token ids `[batch, N_CTX]` to logits `[batch, labels]`, read off the last token."""

    def __init__(
        self, shape: Architecture, *, fused_norm: bool = False, flash_attention: bool = False
    ) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.hidden)
        self.layers = nn.Sequential(
            *(_Layer(shape, fused_norm, flash_attention) for _ in range(shape.layers))
        )
        self.norm = _Norm(shape.hidden, fused_norm)
        self.score = nn.Linear(shape.hidden, shape.labels, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        logits: Tensor = self.score(self.norm(self.layers(self.embedding(ids)))[:, -1])
        return logits


def training_step(model: Classifier, ids: Tensor) -> Tensor:
    """Forward and backward of the logits' mean. Leaves fresh gradients, and returns the logits."""
    model.zero_grad()
    logits: Tensor = model(ids)
    logits.mean().backward()
    return logits.detach()


def _rotated(x: Tensor) -> Tensor:
    cos, sin = _rotary_tables(x.shape[2], x.shape[3], x.dtype, x.device)
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


@functools.lru_cache(maxsize=1)
def _rotary_tables(
    length: int, size: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    positions = torch.arange(length, dtype=torch.float64, device=device)
    exponents = torch.arange(0, size, 2, dtype=torch.float64, device=device) / size
    angles = torch.outer(positions, _ROTARY_BASE**-exponents).repeat(1, 2)
    return angles.cos().to(dtype), angles.sin().to(dtype)


@functools.lru_cache(maxsize=1)
def _causal_mask(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((length, length), -torch.inf, dtype=dtype, device=device).triu_(1)
