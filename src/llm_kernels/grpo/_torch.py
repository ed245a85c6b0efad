"""The kernels of `_problem.Kernels` in PyTorch: their definition, and the CPU's backend."""

from collections.abc import Iterator

import torch
from torch import Tensor

from llm_kernels.grpo import _formulas
from llm_kernels.grpo._problem import Problem, Rows

# Bounds the fp32 temporaries.
_BLOCK_ELEMENTS = 2**22


def score(problem: Problem, rows: Rows) -> None:
    for place, tokens in _blocks(rows):
        logits = rows.logits[place].float()
        ids = problem.batch.ids.view(-1, 1)[tokens]
        columns = ids.clamp(0, logits.shape[1] - 1)
        peak = logits.amax(1, keepdim=True)
        shifted = (logits - peak).div_(problem.rule.temperature)
        chosen = shifted.gather(1, columns).where(ids == columns, torch.nan)
        others = shifted.exp_().scatter_(1, columns, 0.0).sum(1, keepdim=True)
        total = others + chosen.exp()
        problem.scores[tokens] = torch.cat([chosen - total.log(), peak, total, others / total], 1)


def token_losses(problem: Problem) -> Tensor:
    batch, rule = problem.batch, problem.rule
    lp, old, ref, advantage, correction = (
        each.view(batch.ids.shape) for each in _token_inputs(problem, slice(0, batch.ids.numel()))
    )
    pooled = None
    if rule.pools:
        count = batch.counts[:, None]
        share = 1.0 if batch.corrects_each_token else 1.0 / count
        terms = _formulas.pooled_term(lp, old, correction, share, count, rule.family)
        pooled = terms.where(batch.valid, 0.0).sum(1, keepdim=True)
    formula = rule.numbers, rule.family, rule.per_sequence, rule.bias_correction
    results = _formulas.token_loss(lp, old, ref, advantage, correction, pooled, *formula)
    return torch.stack(results).where(batch.valid, 0.0)


def differentiate(
    problem: Problem,
    rows: Rows,
    out: Tensor,
    slopes: Tensor,
    unless_equal: tuple[Tensor, float] | None = None,
) -> None:
    # Looking at a GPU's upstream gradient would wait for it, so there the work is done again.
    if unless_equal is None or not (out.is_cpu and unless_equal[0] == unless_equal[1]):
        for place, tokens in _blocks(rows):
            out[place] = _gradient(problem, rows.logits[place], tokens, slopes.view(-1)[tokens])
        out[:, rows.scored :] = 0


def score_and_differentiate(
    problem: Problem, rows: Rows, out: Tensor, weights: Tensor, scale: float
) -> None:
    score(problem, rows)
    batch, rule = problem.batch, problem.rule
    formula = rule.numbers, rule.family, False, rule.bias_correction
    for place, tokens in _blocks(rows):
        *_, by_lp, by_ratio = _formulas.token_loss(*_token_inputs(problem, tokens), None, *formula)
        slopes = (by_lp + by_ratio) * (weights[_sequences(problem, tokens)] * scale)
        slopes = slopes.where(batch.valid.view(-1)[tokens], 0.0)
        out[place] = _gradient(problem, rows.logits[place], tokens, slopes)
    out[:, rows.scored :] = 0


def rescale(gradient: Tensor, upstream: Tensor, expected: float) -> None:
    for group in gradient:
        # With a dimension, the factor keeps its fp32 precision in the product.
        group.mul_((upstream / expected).view(1, 1))


def scaled(total: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.mul(total, factor, out=torch.empty_like(total, dtype=dtype))


def capped(logits: Tensor, cap: float) -> Tensor:
    return logits.to(torch.float32, copy=True).div_(cap).tanh_().mul_(cap)


def differentiate_cap(logits: Tensor, of_capped: Tensor, cap: float, out: Tensor) -> None:
    # Not by 1 - tanh**2, which is only rounding noise where the cap bites.
    divisor = logits.to(torch.float32, copy=True).div_(cap).cosh_().square_()
    out.copy_((of_capped / divisor).masked_fill_(of_capped == 0, 0.0))


def _gradient(problem: Problem, logits: Tensor, tokens: slice, slopes: Tensor) -> Tensor:
    temperature, slopes = problem.rule.temperature, slopes[:, None]
    _, peak, total, missed = problem.scores[tokens].split(1, 1)
    columns = problem.batch.ids.view(-1, 1)[tokens].clamp(0, logits.shape[1] - 1)
    gradient: Tensor = (logits.float() - peak).div_(temperature).exp_().div_(-total)
    gradient.scatter_(1, columns, missed).mul_(slopes / temperature)
    return gradient.masked_fill_(slopes == 0, 0.0)


def _token_inputs(problem: Problem, tokens: slice) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The first five arguments of `token_loss`, for a range of the flattened batch."""
    batch, lp, sequences = problem.batch, problem.scores[tokens, 0], _sequences(problem, tokens)
    old, ref = (lp if logp is None else logp.view(-1)[tokens] for logp in (batch.old, batch.ref))
    correction = torch.ones_like(lp)
    if batch.correction is not None:
        correction = batch.correction.view(-1)[tokens if batch.corrects_each_token else sequences]
    return lp, old, ref, batch.advantages[sequences], correction


def _sequences(problem: Problem, tokens: slice) -> Tensor:
    ids = problem.batch.ids
    return torch.arange(tokens.start, tokens.stop, device=ids.device) // max(ids.shape[1], 1)


def _blocks(rows: Rows) -> Iterator[tuple[tuple[int, slice], slice]]:
    """Where each block of scored rows lies in the logits, and which tokens it scores."""
    groups, _, vocabulary = rows.logits.shape
    step = max(_BLOCK_ELEMENTS // vocabulary, 1)
    for group in range(groups):
        first = rows.first + group * rows.scored
        for start in range(0, rows.scored, step):
            stop = min(start + step, rows.scored)
            yield (group, slice(start, stop)), slice(first + start, first + stop)
