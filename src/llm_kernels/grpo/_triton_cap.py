"""Soft-capping and its derivative, in Triton. The loss's own kernels know nothing of it."""

import triton
import triton.language as tl

from llm_kernels._triton_interpreter import round_to


@triton.jit
def grpo_cap(
    logits: tl.tensor,
    out: tl.tensor,
    cap: tl.float32,
    count: tl.int64,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * (VECTORS * WIDTH) + tl.arange(0, VECTORS * WIDTH)
    values = tl.load(logits + places, places < count).to(tl.float32)
    x = values / cap
    decay, square = tl.exp(-2 * tl.abs(x)), x * x
    far = tl.where(x < 0, -cap, cap) * (1 - decay) / (1 + decay)
    # Near 0, `1 - decay` would be rounding noise, so there tanh is its series.
    series = 1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315 - square * (62 / 2835))))
    tl.store(out + places, tl.where(square < 0.0625, values * series, far), places < count)


@triton.jit
def grpo_differentiate_cap(
    logits: tl.tensor,
    of_capped: tl.tensor,
    out: tl.tensor,
    cap: tl.float32,
    count: tl.int64,
    VECTORS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(tl.int64) * (VECTORS * WIDTH) + tl.arange(0, VECTORS * WIDTH)
    values = tl.load(logits + places, places < count).to(tl.float32)
    upstream = tl.load(of_capped + places, places < count)
    decay = tl.exp(-2 * tl.abs(values / cap))
    # The logits of a masked token may be anything.
    gradient = tl.where(upstream == 0, 0.0, upstream * 4 * decay / ((1 + decay) * (1 + decay)))
    tl.store(out + places, round_to(gradient, out.dtype.element_ty), places < count)
