"""The measured loss, dapo with a KL term, as a plain function of log-probabilities."""

from typing import NamedTuple

import torch
from torch import Tensor

TEMPERATURE, BETA, EPS_LOW, EPS_HIGH = 0.9, 0.04, 0.2, 0.4


class Rollout(NamedTuple):
    """In the order of `grpo_loss`'s arguments."""

    old: Tensor
    ref: Tensor
    ids: Tensor
    advantages: Tensor
    mask: Tensor


def loss(lp: Tensor, rollout: Rollout, level: str) -> Tensor:
    mask, advantages = rollout.mask, rollout.advantages[:, None]
    log_ratio = lp - rollout.old
    if level == "sequence":
        log_ratio = (log_ratio * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True)
    ratio, distance = log_ratio.exp(), rollout.ref - lp
    gain = torch.minimum(ratio * advantages, ratio.clamp(1 - EPS_LOW, 1 + EPS_HIGH) * advantages)
    return ((BETA * (distance.exp() - distance - 1) - gain) * mask).sum() / mask.sum()
