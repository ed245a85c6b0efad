"""The options of a call, checked and sorted into what picks a formula and what goes into it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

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
    bias_correction: bool
    temperature: float
    numbers: Hyperparameters

    @property
    def family(self) -> str:
        """The per-token formula. The types of the family "clip" differ only in their reduction."""
        return self.loss_type if self.loss_type in _OWN_FORMULA else "clip"

    @property
    def pools(self) -> bool:
        """Whether a token's loss depends on the rest of its sequence."""
        return self.per_sequence or self.loss_type == "vespo"


def checked_rule(arguments: Mapping[str, Any]) -> Rule:
    loss_type, level = arguments["loss_type"], arguments["importance_sampling_level"]
    for name, allowed in {"loss_type": _LOSS_TYPES, "importance_sampling_level": _LEVELS}.items():
        if arguments[name] not in allowed:
            raise ValueError(f"{name} must be one of {allowed}, got {arguments[name]!r}")
    delta = arguments["delta"]
    if loss_type in _OWN_FORMULA and level == "sequence":
        raise ValueError(f"loss_type {loss_type!r} needs importance_sampling_level='token'")
    if loss_type in _OWN_FORMULA and delta is not None:
        raise ValueError(f"delta does not apply to loss_type {loss_type!r}")

    numbers = {"delta": math.inf if delta is None else positive("delta", delta, finite=False)}
    for name in ("eps_low", "eps_high"):
        numbers[name] = number(name, arguments[name], finite=False)
        if numbers[name] < 0:
            raise ValueError(f"{name} must not be negative, got {arguments[name]}")
    for name in Hyperparameters._fields:
        if name not in numbers:
            check = positive if loss_type == "sapo" and name.startswith("sapo") else number
            numbers[name] = check(name, arguments[name])
    return Rule(
        loss_type=loss_type,
        per_sequence=level == "sequence",
        bias_correction=bool(arguments["use_bias_correction_kl"]),
        temperature=positive("temperature", arguments["temperature"]),
        numbers=Hyperparameters(**numbers),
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
