"""Seeded samples of FP8 products: one to fit the cost model to, and one to judge it on."""

import random

from llm_kernels.fp8._problems import Shape

# Hidden size, feed-forward size, query heads, key heads and head size.
MODELS = {
    "Llama 3.2 1B": (2048, 8192, 32, 8, 64),
    "Llama 3.2 3B": (3072, 8192, 24, 8, 128),
    "Llama 3 8B": (4096, 14336, 32, 8, 128),
    "Llama 3 70B": (8192, 28672, 64, 8, 128),
    "Mistral Nemo": (5120, 14336, 32, 8, 128),
    "Qwen 2.5 1.5B": (1536, 8960, 12, 2, 128),
    "Qwen 2.5 7B": (3584, 18944, 28, 4, 128),
    "Qwen 2.5 32B": (5120, 27648, 40, 8, 128),
    "Gemma 2 2B": (2304, 9216, 8, 4, 256),
    "Gemma 2 9B": (3584, 14336, 16, 8, 256),
}
_MOST_WEIGHTS = 2.5e8


def projections() -> list[tuple[int, int]]:
    """Returns N and K of the fused QKV, the output, the fused gate and up, and the down product."""
    found = set()
    for hidden, inner, queries, keys, head in MODELS.values():
        attention = ((queries + 2 * keys) * head, hidden), (hidden, queries * head)
        found.update([*attention, (2 * inner, hidden), (hidden, inner)])
    return sorted(found)


def held_out(count: int = 200) -> list[Shape]:
    draw, weights = random.Random(4), projections()
    return [Shape(_log_uniform(draw, 1, 8192), *draw.choice(weights)) for _ in range(count)]


def for_fitting(count: int = 450) -> list[Shape]:
    """Draws other weights than the models', and more often where M makes the choice hard."""
    draw, taken, shapes = random.Random(2), set(projections()), list[Shape]()
    while len(shapes) < count:
        n, k = 128 * _log_uniform(draw, 8, 400), 256 * _log_uniform(draw, 4, 112)
        m = _log_uniform(draw, *draw.choice([(4, 8192), (33, 2048), (1024, 8192)]))
        if n * k <= _MOST_WEIGHTS and (n, k) not in taken:
            shapes.append(Shape(m, n, k))
    return shapes


def _log_uniform(draw: random.Random, low: int, high: int) -> int:
    return round(low * (high / low) ** draw.random())
