"""The batches that GRPO is measured on, by name, and their seeded activations."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._common import device, require_gpu

# Hidden size and vocabulary.
_MODELS = {
    "toy": (32, 1000),
    "GPT-2": (768, 50257),
    "Llama-2-7B": (4096, 32000),
    "Llama-3-8B": (4096, 128256),
    "Qwen2.5-7B": (3584, 152064),
    "DeepSeek-V3": (7168, 129280),
}
_MOST_CPU_LOGITS = 2**21


class Batch(NamedTuple):
    sequences: int
    length: int
    width: int
    vocabulary: int
    level: str  # of importance sampling
    is_realistic: bool  # has padding and clipped tokens

    @property
    def tokens(self) -> int:
        return self.sequences * self.length


def named(name: str) -> Batch:
    """From a name such as "GPT-2 8x1024", which may end in "sequence" or "realistic"."""
    model, size, *variant = name.split()
    sequences, length = map(int, size.split("x"))
    level = "sequence" if "sequence" in variant else "token"
    batch = Batch(sequences, length, *_MODELS[model], level, "realistic" in variant)
    if batch.tokens * batch.vocabulary > _MOST_CPU_LOGITS:
        require_gpu("a batch this large")
    return batch


def logits(batch: Batch) -> Tensor:
    return _normal(0, 2.0, batch.sequences, batch.length + 1, batch.vocabulary)


def hidden(batch: Batch) -> Tensor:
    return _normal(1, 1.0, batch.sequences, batch.length, batch.width)


def weight(batch: Batch) -> Tensor:
    return _normal(2, batch.width**-0.5, batch.vocabulary, batch.width)


def _normal(seed: int, deviation: float, *shape: int) -> Tensor:
    values = torch.empty(shape, dtype=torch.bfloat16, device=device())
    return values.normal_(0, deviation, generator=torch.Generator(device()).manual_seed(seed))
