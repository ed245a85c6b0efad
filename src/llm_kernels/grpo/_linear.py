"""The loss on hidden states, and its place in autograd."""

from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from llm_kernels._distributed import arrived
from llm_kernels.grpo._arguments import Inputs, Options
from llm_kernels.grpo._batch import Source, check_activations
from llm_kernels.grpo._objective import Objective, checked_upstream
from llm_kernels.grpo._problem import Rows
from llm_kernels.grpo._sweep import Gradients, Sweep, Wanted


# Keeps torch.compile out of the frames below, when it has given up on the caller's.
@_disable_dynamo
def loss(
    hidden: Tensor, weight: Tensor, inputs: Inputs, options: Options
) -> tuple[Tensor, list[Tensor]]:
    hidden, weight = checked_operands(hidden, weight)
    wanted = wanted_gradients(hidden, weight)
    objective = objective_of(hidden, inputs, options, wanted)
    value, kl, clipped = _Loss.apply(hidden, weight, objective, wanted)  # type: ignore[no-untyped-call]
    return value, objective.metrics(kl, clipped)


def wanted_gradients(hidden: Tensor, weight: Tensor) -> Wanted:
    is_recorded = torch.is_grad_enabled()
    return is_recorded and hidden.requires_grad, is_recorded and weight.requires_grad


def is_early(hidden: Tensor, wanted: Wanted) -> bool:
    # Gradients in forward save a fourth product. In float16 they would underflow, without the
    # upstream gradient's loss scale.
    return any(wanted) and hidden.dtype != torch.float16


def objective_of(hidden: Tensor, inputs: Inputs, options: Options, wanted: Wanted) -> Objective:
    source = Source("hidden", hidden, length=hidden.shape[1])
    return Objective(source, inputs, options, reduce=True, early=is_early(hidden, wanted))


def score(hidden: Tensor, weight: Tensor, objective: Objective, wanted: Wanted) -> Gradients | None:
    """On the one-pass path it also returns the gradients."""
    kernels, early = objective.kernels, objective.one_pass
    sweep = Sweep(hidden, weight, objective, wanted)
    weights = sweep.of_sequences(objective.loss_weights)

    def visit(rows: Rows) -> None:
        if early:
            kernels.score_and_differentiate(sweep.problem, rows, rows.logits, weights, 1.0)
        else:
            kernels.score(sweep.problem, rows)

    gradients = sweep.run(visit, wanted if early else (False, False))
    sweep.hand_back_scores()
    return gradients if early else None


def differentiate(
    hidden: Tensor, weight: Tensor, objective: Objective, slopes: Tensor, wanted: Wanted
) -> tuple[Tensor | None, Tensor | None]:
    """Of rows that are scored. It computes their logits again."""
    sweep = Sweep(hidden, weight, objective, wanted)
    slopes = sweep.of_tokens(slopes.view(-1))

    def visit(rows: Rows) -> None:
        objective.kernels.differentiate(sweep.problem, rows, rows.logits, slopes)

    return sweep.run(visit, wanted).times(None)


def checked_operands(hidden: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    check_activations("hidden", hidden, ("B", "L", "H"))
    check_activations("weight", weight, ("V", "H"))
    if weight.device != hidden.device:
        raise ValueError(f"weight is on device {weight.device}, but hidden is on {hidden.device}")
    if weight.shape[1] != hidden.shape[2]:
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}, but hidden of shape {tuple(hidden.shape)} "
            f"needs [V, {hidden.shape[2]}]"
        )
    hidden, weight = arrived(hidden), arrived(weight)
    if not hidden.is_meta and torch.is_autocast_enabled(hidden.device.type):
        dtype = torch.get_autocast_dtype(hidden.device.type)
        return hidden.to(dtype), weight.to(dtype)
    if weight.dtype != hidden.dtype:
        raise TypeError(f"weight has dtype {weight.dtype}, but hidden has {hidden.dtype}")
    return hidden, weight


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, objective: Objective, wanted: Wanted
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.early = score(hidden, weight, objective, wanted)
        ctx.save_for_backward(hidden, weight, *objective.read_in_backward())
        ctx.objective, ctx.wanted = objective, wanted
        return objective.finish(ctx)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return None, None, None, None
        upstream = checked_upstream(upstream)
        (hidden, weight, *_inputs), objective = ctx.saved_tensors, ctx.objective
        if ctx.early is not None:
            # Whoever receives the gradients may change them, so they are handed over only once.
            early, ctx.early = ctx.early, None
            return *early.times(upstream), None, None
        slopes = objective.slopes(upstream)
        return *differentiate(hidden, weight, objective, slopes, ctx.wanted), None, None
