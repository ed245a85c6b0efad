"""The per-token formulas, compiled by Triton."""

import triton
import triton.language as tl

from llm_kernels._triton_interpreter import runtime_range
from llm_kernels.grpo._translation import formulas_over


@triton.jit
def _where(condition: tl.tensor, chosen: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    return tl.where(condition, chosen, otherwise)


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def _log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


_operations = {"where": _where, "exp": _exp, "log": _log, "sigmoid": tl.sigmoid}
# Triton evaluates annotations too, and its interpreter looks for its language among the globals.
_types = {"Tensor": tl.tensor, "Any": tl.tensor, "tl": tl}
_compiled = formulas_over({**_operations, **_types, "zeros_like": tl.zeros_like}, triton.jit)
_pooled_term, token_loss = _compiled["pooled_term"], _compiled["token_loss"]

# Bits of the kernels' `present` argument. An absent input's pointer is never followed.
HAS_OLD, HAS_REF, CORRECTS, CORRECTS_EACH_TOKEN = (tl.constexpr(1 << bit) for bit in range(4))


@triton.jit
def token_inputs(
    lp: tl.tensor,
    token: tl.tensor,
    sequence: tl.tensor,
    is_valid: tl.tensor,
    old_logp: tl.tensor,
    ref_logp: tl.tensor,
    corrections: tl.tensor,
    present: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """`old`, `ref` and `correction` as the formulas take them."""
    # The interpreter cannot broadcast the result of comparing scalars.
    present += tl.zeros_like(token)
    has_old, has_ref = (present & HAS_OLD) != 0, (present & HAS_REF) != 0
    old = tl.where(has_old, tl.load(old_logp + token, is_valid & has_old, other=0.0), lp)
    ref = tl.where(has_ref, tl.load(ref_logp + token, is_valid & has_ref, other=0.0), lp)
    place = tl.where((present & CORRECTS_EACH_TOKEN) != 0, token, sequence)
    return old, ref, tl.load(corrections + place, is_valid & ((present & CORRECTS) != 0), other=1.0)


@triton.jit(
    do_not_specialize=[
        *("valid", "old_logp", "ref_logp", "corrections", "advantages"),
        *("present", "length", "tokens"),
    ]
)
def grpo_token_losses(
    out: tl.tensor,
    scores: tl.tensor,
    counts: tl.tensor,
    valid: tl.tensor,
    old_logp: tl.tensor,
    ref_logp: tl.tensor,
    corrections: tl.tensor,
    advantages: tl.tensor,
    present: tl.int32,
    length: tl.int32,
    tokens: tl.int64,
    numbers: tl.tuple,
    FAMILY: tl.constexpr,
    PER_SEQUENCE: tl.constexpr,
    BIAS_CORRECTION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program per sequence."""
    sequence = tl.program_id(0).to(tl.int64)
    advantage = tl.load(advantages + sequence)
    pooled = 0.0
    if PER_SEQUENCE or FAMILY == "vespo":
        count = tl.maximum(tl.load(counts + sequence), 1.0)
        share = tl.where((present & CORRECTS_EACH_TOKEN) != 0, 1.0, 1.0 / count)
        terms = tl.zeros([BLOCK], tl.float32)
        for start in runtime_range(0, length, BLOCK):
            token, _, is_valid, lp = _block(scores, valid, sequence, start, length, BLOCK)
            old, _ref, correction = token_inputs(
                lp, token, sequence, is_valid, old_logp, ref_logp, corrections, present
            )
            terms += tl.where(is_valid, _pooled_term(lp, old, correction, share, count, FAMILY), 0)
        pooled = tl.sum(terms)

    for start in runtime_range(0, length, BLOCK):
        token, inside, is_valid, lp = _block(scores, valid, sequence, start, length, BLOCK)
        old, ref, correction = token_inputs(
            lp, token, sequence, is_valid, old_logp, ref_logp, corrections, present
        )
        results = token_loss(
            lp, old, ref, advantage, correction, pooled,
            numbers, FAMILY, PER_SEQUENCE, BIAS_CORRECTION,
        )  # fmt: skip
        for index in tl.static_range(5):
            tl.store(out + index * tokens + token, tl.where(is_valid, results[index], 0.0), inside)


@triton.jit
def _block(
    scores: tl.tensor,
    valid: tl.tensor,
    sequence: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    position = start + tl.arange(0, BLOCK)
    token, inside = sequence * length + position, position < length
    is_valid = tl.load(valid + token, inside, other=0) != 0
    return token, inside, is_valid, tl.load(scores + 4 * token, is_valid, other=0.0)
