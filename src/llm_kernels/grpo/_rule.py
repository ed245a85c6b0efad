"""The options of a call, checked and sorted into what picks a formula and what goes into it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from llm_kernels.grpo._arguments import BiasCorrection, Options

_LOSS_TYPES = ("grpo", "bnpo", "dr_grpo", "dapo", "luspo", "cispo", "sapo", "vespo")
_OWN_FORMULA = ("cispo", "sapo", "vespo")
_LEVELS = ("token", "sequence")


class Hyperparameters(NamedTuple):
    """Kernels take these at run time, so a new value compiles nothing."""

    beta: float
    eps_low: float
    eps_high: float
    delta: float
    sapo_temperature_pos: float
    sapo_temperature_neg: float
    vespo_k_pos: float
    vespo_lambda_pos: float
    vespo_k_neg: float
    vespo_lambda_neg: float


@dataclass(frozen=True)
class Rule:
    loss_type: str
    per_sequence: bool  # the importance ratio is the sequence's, not the token's
    bias_correction: BiasCorrection
    temperature: float
    softcap: float | None
    numbers: Hyperparameters

    @property
    def family(self) -> str:
        """The per-token formula. The types of the family "clip" differ only in their reduction."""
        return self.loss_type if self.loss_type in _OWN_FORMULA else "clip"

    @property
    def pools(self) -> bool:
        """Whether a token's loss depends on the rest of its sequence."""
        return pools(self.loss_type, self.per_sequence)


def pools(loss_type: str, per_sequence: bool) -> bool:
    return per_sequence or loss_type == "vespo"


def checked_rule(options: Options) -> Rule:
    loss_type, level, delta = options.loss_type, options.importance_sampling_level, options.delta
    _check_choice("loss_type", loss_type, _LOSS_TYPES)
    _check_choice("importance_sampling_level", level, _LEVELS)
    if loss_type in _OWN_FORMULA and level == "sequence":
        raise ValueError(f"loss_type {loss_type!r} needs importance_sampling_level='token'")
    if loss_type in _OWN_FORMULA and delta is not None:
        raise ValueError(f"delta does not apply to loss_type {loss_type!r}")

    sapo_number = positive if loss_type == "sapo" else number
    numbers = Hyperparameters(
        delta=math.inf if delta is None else positive("delta", delta, finite=False),
        eps_low=_clip_width("eps_low", options.eps_low),
        eps_high=_clip_width("eps_high", options.eps_high),
        beta=number("beta", options.beta),
        sapo_temperature_pos=sapo_number("sapo_temperature_pos", options.sapo_temperature_pos),
        sapo_temperature_neg=sapo_number("sapo_temperature_neg", options.sapo_temperature_neg),
        vespo_k_pos=number("vespo_k_pos", options.vespo_k_pos),
        vespo_lambda_pos=number("vespo_lambda_pos", options.vespo_lambda_pos),
        vespo_k_neg=number("vespo_k_neg", options.vespo_k_neg),
        vespo_lambda_neg=number("vespo_lambda_neg", options.vespo_lambda_neg),
    )
    return Rule(
        loss_type=loss_type,
        per_sequence=level == "sequence",
        bias_correction=_bias_correction(options.use_bias_correction_kl, level),
        temperature=positive("temperature", options.temperature),
        softcap=None if options.softcap is None else positive("softcap", options.softcap),
        numbers=numbers,
    )


def number(name: str, value: Any, finite: bool = True) -> float:
    if not isinstance(value, (float, int, Real)):
        raise TypeError(f"{name} must be a number, got {type(value).__name__}")
    if math.isnan(value) or (finite and math.isinf(value)):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def positive(name: str, value: Any, finite: bool = True) -> float:
    if number(name, value, finite) <= 0:
        raise ValueError(f"{name} must be positive, got {value}")
    return float(value)


def _bias_correction(given: BiasCorrection, level: str) -> BiasCorrection:
    if isinstance(given, str) and given != "token":
        raise ValueError(f"use_bias_correction_kl must be True, False or 'token', got {given!r}")
    return "token" if given == "token" and level == "sequence" else bool(given)


def _clip_width(name: str, value: float) -> float:
    if number(name, value, finite=False) < 0:
        raise ValueError(f"{name} must not be negative, got {value}")
    return float(value)


def _check_choice(name: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {allowed}, got {value!r}")
