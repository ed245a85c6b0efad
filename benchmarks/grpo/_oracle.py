"""Each batch's rollout, and what float64 says about its loss and about samples of its gradients."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from .._checks import check_within
from .._common import device
from . import _batches, _policy
from ._batches import Batch
from ._policy import TEMPERATURE, Rollout

_SAMPLES = 16
_CLIPPED_SHARE = 0.1
_BLOCK_ROWS = 512
# Of a row's norm. Rounding a gradient to bf16 costs up to 0.4%.
_LOGITS_TOLERANCE = 0.005
# Here the logits and their gradient are rounded as well.
_LINEAR_TOLERANCE = 0.015


class Sample(NamedTuple):
    what: str
    gradient: int  # its place among the gradients
    rows: Tensor  # of that gradient, flattened to two dimensions
    exact: Tensor


class Expected(NamedTuple):
    rollout: Rollout
    loss: float
    samples: tuple[Sample, ...]
    tolerance: float

    def check(self, loss: Tensor, gradients: tuple[Tensor, ...] | None) -> None:
        # Absolute: a token's loss is near 1 in size, and their mean may be near 0.
        error = torch.tensor(loss.item() - self.loss, dtype=torch.float64)
        check_within("the loss", error, self.tolerance / 10)
        for what, place, rows, exact in self.samples if gradients else ():
            error = (gradients[place].flatten(0, -2)[rows].double() - exact).norm(dim=1)
            # A clipped token's small gradient is judged on the scale of the others.
            norms = exact.norm(dim=1)
            allowed = self.tolerance * norms.clamp(min=norms.median())
            check_within(what, error, allowed)


@functools.cache
def of_logits(batch: Batch) -> Expected:
    logits = _batches.logits(batch)
    blocks = (block.double() for rows in logits[:, :-1] for block in rows.split(_BLOCK_ROWS))
    rollout, loss, slopes, _ = _score(batch, blocks)
    tokens = _sampled_tokens(batch)
    rows = tokens + tokens // batch.length
    exact = _in_logits(logits.flatten(0, 1)[rows].double(), tokens, rollout, slopes)
    # The last row scores no token.
    rows = torch.cat([rows, rows.new_tensor([batch.length])])
    exact = torch.cat([exact, torch.zeros_like(exact[:1])])
    return Expected(rollout, loss, (Sample("the gradient", 0, rows, exact),), _LOGITS_TOLERANCE)


@functools.cache
def of_linear(batch: Batch) -> Expected:
    hidden, weight = _batches.hidden(batch).flatten(0, 1).double(), _batches.weight(batch).double()
    blocks = (block @ weight.T for block in hidden.split(_BLOCK_ROWS))
    rollout, loss, slopes, normalisers = _score(batch, blocks)
    tokens, ids = _sampled_tokens(batch), rollout.ids.view(-1)
    of_hidden = _in_logits(hidden[tokens] @ weight.T, tokens, rollout, slopes) @ weight

    def of_weight(what: str, rows: Tensor) -> Sample:
        chances = (weight[rows] @ hidden.T / TEMPERATURE - normalisers).exp()
        in_logits = ((rows[:, None] == ids).double() - chances) * slopes / TEMPERATURE
        return Sample(f"the weight's gradient for {what}", 1, rows, in_logits @ hidden)

    unchosen = torch.arange(batch.vocabulary - _SAMPLES, batch.vocabulary, device=device())
    samples = (
        Sample("the hidden states' gradient", 0, tokens, of_hidden),
        of_weight("chosen ids", ids[tokens]),
        # Only the softmax reaches these.
        of_weight("other ids", unchosen),
    )
    return Expected(rollout, loss, samples, _LINEAR_TOLERANCE)


def _score(batch: Batch, blocks: Iterable[Tensor]) -> tuple[Rollout, float, Tensor, Tensor]:
    """Also each token's gradient in its log-probability, and its row's log-sum-exp."""
    generator = torch.Generator().manual_seed(3)
    ids = torch.randint(batch.vocabulary - _SAMPLES, (batch.tokens, 1), generator=generator)
    ids, chosen, normalisers = ids.to(device()), [], []
    for block in blocks:
        first = sum(map(len, chosen))
        chosen.append(block.gather(1, ids[first : first + len(block)])[:, 0] / TEMPERATURE)
        normalisers.append((block / TEMPERATURE).logsumexp(1))
    lp = (torch.cat(chosen) - torch.cat(normalisers)).view(batch.sequences, batch.length)
    rollout = _rollout(batch, ids.view(lp.shape), lp, generator)
    loss = _policy.loss(lp.requires_grad_(), rollout, batch.level)
    (slopes,) = torch.autograd.grad(loss, lp)
    return rollout, loss.item(), slopes.view(-1), torch.cat(normalisers)


def _rollout(batch: Batch, ids: Tensor, lp: Tensor, generator: torch.Generator) -> Rollout:
    """No ratio is near a clipping bound, where rounding would decide the gradient."""

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape).uniform_(low, high, generator=generator).to(device())

    signs = 1 - 2 * (torch.arange(batch.sequences, device=device()) % 2)
    log_ratio, mask = uniform(-0.1, 0.1, *lp.shape), torch.ones_like(lp, dtype=torch.float32)
    if batch.is_realistic:
        is_clipped = uniform(0, 1, *lp.shape) < _CLIPPED_SHARE
        log_ratio = torch.where(is_clipped, 0.6 * signs[:, None], log_ratio)
        lengths = uniform(batch.length / 4, batch.length, batch.sequences, 1)
        mask = (torch.arange(batch.length, device=device()) < lengths).float()
    old, ref = lp - log_ratio, lp + uniform(-0.3, 0.3, *lp.shape)
    return Rollout(old.float(), ref.float(), ids, signs * uniform(0.5, 1.5, batch.sequences), mask)


def _sampled_tokens(batch: Batch) -> Tensor:
    return torch.linspace(0, batch.tokens - 1, _SAMPLES, device=device()).long()


def _in_logits(logits: Tensor, tokens: Tensor, rollout: Rollout, slopes: Tensor) -> Tensor:
    lp = (logits.requires_grad_() / TEMPERATURE).log_softmax(1)
    lp = lp.gather(1, rollout.ids.view(-1, 1)[tokens])
    return torch.autograd.grad(lp, logits, slopes[tokens, None])[0]
