"""The loss on hidden states: logits exist a chunk of tokens at a time, in one reused buffer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd.function import once_differentiable

from llm_kernels.grpo._arguments import Inputs, Options
from llm_kernels.grpo._batch import Source, check_activations
from llm_kernels.grpo._objective import Objective
from llm_kernels.grpo._problem import Rows

# Each chunk reads and writes the weight's whole gradient, which only a long chunk's product hides.
_MOST_ROWS = 2048
# Enough for the products to be bound by arithmetic rather than by reading the weight.
_FEWEST_ROWS = 512
# Unless the logits' rows start and end at multiples of this, cuBLAS is six times slower.
_ROW_ALIGNMENT = 64

Gradients = tuple[Tensor | None, Tensor | None]
Wanted = tuple[bool, bool]  # the gradients in the hidden states and in the weight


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
    """On the one-pass path it also returns the gradients, for an upstream gradient of 1."""
    kernels, problem, early = objective.kernels, objective.problem, objective.one_pass

    def visit(rows: Rows) -> None:
        if early:
            kernels.score_and_differentiate(problem, rows, rows.logits, objective.loss_weights, 1.0)
        else:
            kernels.score(problem, rows)

    step = _chunk_rows(weight.shape[1], wanted[1])
    now = wanted if early else (False, False)
    gradients = _sweep(hidden, weight, problem.batch.valid, step, visit, now)
    return gradients if early else None


def differentiate(
    hidden: Tensor, weight: Tensor, objective: Objective, slopes: Tensor, wanted: Wanted
) -> Gradients:
    """Of rows that are scored. It computes their logits again."""
    kernels, problem = objective.kernels, objective.problem

    def visit(rows: Rows) -> None:
        kernels.differentiate(problem, rows, rows.logits, slopes)

    step = _chunk_rows(weight.shape[1], wanted[1])
    of_hidden, of_weight = _sweep(hidden, weight, problem.batch.valid, step, visit, wanted)
    return of_hidden, None if of_weight is None else of_weight.to(weight.dtype)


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
    if torch.is_autocast_enabled(hidden.device.type):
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
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return None, None, None, None
        (hidden, weight, *_inputs), objective = ctx.saved_tensors, ctx.objective
        kernels = objective.kernels
        if ctx.early is not None:
            # Whoever receives the gradients may change them, so they are handed over only once.
            (of_hidden, of_weight), ctx.early = ctx.early, None
            if of_hidden is not None:
                kernels.rescale(of_hidden, upstream, 1.0)
            if of_weight is not None:
                of_weight = kernels.scaled(of_weight, upstream, weight.dtype)
            return of_hidden, of_weight, None, None
        slopes = objective.slopes(upstream)
        return *differentiate(hidden, weight, objective, slopes, ctx.wanted), None, None


def _sweep(
    hidden: Tensor,
    weight: Tensor,
    valid: Tensor,
    step: int,
    visit: Callable[[Rows], None],
    wanted: Wanted,
) -> Gradients:
    """Hands each chunk's logits to `visit`, which leaves their gradient there if any is wanted.

    Returns the wanted ones of the gradients in `hidden` and, in fp32, in `weight`.
    """
    tokens, (vocabulary, width) = valid.numel(), weight.shape
    of_hidden = hidden.new_empty(hidden.shape) if wanted[0] else None
    make_sum = weight.new_empty if tokens else weight.new_zeros
    of_weight = make_sum(weight.shape, dtype=torch.float32) if wanted[1] else None
    buffer = hidden.new_empty(min(step, tokens), vocabulary + -vocabulary % _ROW_ALIGNMENT)
    aligned = vocabulary - vocabulary % _ROW_ALIGNMENT
    # The short part first, so that the hidden states' gradient is mostly rounded once.
    parts = [p for p in (slice(aligned, vocabulary), slice(0, aligned)) if p.start < p.stop]
    for first in range(0, tokens, step):
        last = min(first + step, tokens)
        states = _states(hidden, first, last).where(valid.view(-1, 1)[first:last], 0.0)
        logits = buffer[: last - first, :vocabulary]
        for part in parts:
            torch.mm(states, weight[part].T, out=logits[:, part])
        visit(Rows(logits[None], first, last - first))
        for index, part in enumerate(parts):
            if of_hidden is not None:
                of_states = of_hidden.view(tokens, width)[first:last]
                of_states.addmm_(logits[:, part], weight[part], beta=index)
            if of_weight is not None:
                _add_product(of_weight[part], logits[:, part].T, states, keep=int(first > 0))
    return of_hidden, of_weight


def _states(hidden: Tensor, first: int, last: int) -> Tensor:
    if hidden.is_contiguous():
        return hidden.flatten(0, 1)[first:last]
    # Flattening a slice of the hidden states would copy them all.
    index, length = torch.arange(first, last, device=hidden.device), hidden.shape[1]
    return hidden[index // length, index % length]


def _chunk_rows(width: int, with_weight_gradient: bool) -> int:
    """Where it can, a chunk stays smaller than the weight, whose gradient later takes its place."""
    rows = width // 256 * 256 if with_weight_gradient else 0
    return min(max(rows, _FEWEST_ROWS), _MOST_ROWS)


def _add_product(total: Tensor, left: Tensor, right: Tensor, keep: int) -> None:
    """Sums in fp32: in 16 bits, every chunk would round the total again."""
    if left.is_cuda and left.dtype != total.dtype:
        torch.addmm(total, left, right, total.dtype, beta=keep, out=total)
    else:
        total.addmm_(left.float(), right.float(), beta=keep)
