"""Every per-token loss with its derivatives: the one copy, for both forms and all backends.

These same functions are compiled by Triton and written out as C++, so they use only operators, each
other and the names imported here. Comparisons are written so that a NaN passes through.
"""

from typing import Any

from torch import Tensor, exp, log, sigmoid, where, zeros_like


def pooled_term(
    lp: Tensor, old: Tensor, correction: Tensor, corrections_per_token: Any, count: Any, family: Any
) -> Tensor:
    """Summed over a sequence's `count` valid tokens: its mean log ratio, or vespo's log weight."""
    if family == "vespo":
        # A sequence's own correction counts once.
        term = _clamp(lp - old, -20.0, 20.0) + _tamed(log(correction)) * corrections_per_token
    else:
        term = (lp - old) / count
    return term  # type: ignore[no-any-return]


def token_loss(
    lp: Tensor,
    old: Tensor,
    ref: Tensor,
    advantage: Tensor,
    correction: Tensor,
    pooled: Any,
    numbers: Any,
    family: Any,
    per_sequence: Any,
    bias_correction: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The loss, its KL term, whether it is clipped, and its derivatives in lp and the log ratio.

    An absent `old` or `ref` is `lp` itself, and an absent `correction` is 1.
    """
    ratio = exp(lp - old)
    zero = zeros_like(lp)
    if per_sequence:
        ratio = exp(pooled + zero)
    advantage = advantage + zero
    clipped, by_lp, by_ratio = zero, zero, zero
    # A token that counts for nothing must not turn an overflowed ratio into NaN.
    counted = where((advantage * correction == 0) & (ratio > 1.0), 1.0, ratio)

    if family == "clip":
        low, high = 1.0 - numbers.eps_low, 1.0 + numbers.eps_high
        capped = where(counted > numbers.delta, numbers.delta, counted)
        bounded = _clamp(counted, low, high)
        takes_bounded = bounded * advantage < capped * advantage
        loss = -where(takes_bounded, bounded, capped) * advantage * correction
        is_flat = where(takes_bounded, bounded != counted, counted > numbers.delta)
        by_ratio = where(is_flat, 0.0, loss)
        is_clipped = ((ratio < low) & (advantage < 0)) | ((ratio > high) & (advantage > 0))
        clipped = where(is_clipped, 1.0, zero)
    elif family == "cispo":
        capped = where(counted > numbers.eps_high, numbers.eps_high, counted)
        by_lp = -capped * advantage * correction
        loss = by_lp * lp
        clipped = where((ratio > numbers.eps_high) & (advantage > 0), 1.0, zero)
    elif family == "sapo":
        tau = where(
            advantage > 0, numbers.sapo_temperature_pos, numbers.sapo_temperature_neg + zero
        )
        gate, gap = sigmoid(tau * (ratio - 1.0)), sigmoid(tau * (1.0 - ratio))
        loss = -4.0 / tau * gate * advantage * correction
        by_ratio = where(gap == 0, 0.0, loss * tau * gap * ratio)
    else:
        k = where(advantage >= 0, numbers.vespo_k_pos, numbers.vespo_k_neg + zero)
        rate = where(advantage >= 0, numbers.vespo_lambda_pos, numbers.vespo_lambda_neg + zero)
        log_weight = _tamed(pooled + zero)
        by_lp = -exp(rate + k * log_weight - rate * exp(log_weight)) * advantage
        loss = by_lp * lp

    distance = ref - lp
    kl = _exp_above_tangent(distance)
    kl_by_lp = -(kl + distance)
    # Without a KL term, an infinite ratio must not turn its zero into NaN.
    if bias_correction == "token":
        own_ratio = where(distance == 0, 0.0, exp(lp - old))
        kl, kl_by_lp = kl * own_ratio, -distance * own_ratio
    elif bias_correction:
        kl = where(distance == 0, 0.0, kl * ratio)
        kl_by_lp = where(distance == 0, 0.0, kl_by_lp * ratio)
        by_ratio = by_ratio + numbers.beta * kl
    return loss + numbers.beta * kl, kl, clipped, by_lp + numbers.beta * kl_by_lp, by_ratio


def _exp_above_tangent(x: Tensor) -> Tensor:
    """exp(x) - x - 1. Near 0, where training starts, that difference would be rounding noise."""
    series = x * x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return where(x * x < 0.0625, series, exp(x) - x - 1.0)


def _tamed(log_ratio: Tensor) -> Tensor:
    """Keeps a ratio between 1e-8 and e**20."""
    return _clamp(log_ratio, -18.420680743952367, 20.0)


def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    return where(x < low, low, where(x > high, high, x))
