"""The loss on logits: when its gradient is computed, and where it goes."""

from typing import Any, Literal

import torch
from torch import Tensor

from llm_kernels._distributed import arrived
from llm_kernels._memory_layout import overlaps_itself
from llm_kernels._torch_internals import saved_tensors_hooks
from llm_kernels.grpo._arguments import Inputs, Options
from llm_kernels.grpo._batch import Source, check_activations
from llm_kernels.grpo._objective import Objective, checked_upstream
from llm_kernels.grpo._problem import Kernels, Rows
from llm_kernels.grpo._rule import number

Inplace = bool | Literal["forward"]


def loss(
    logits: Tensor,
    inputs: Inputs,
    options: Options,
    reduce: bool,
    inplace: Inplace,
    grad_scale: float | None,
) -> tuple[Any, ...]:
    check_activations("logits", logits, ("B", "L + 1", "V"))
    grad_scale = _checked_grad_scale(grad_scale, logits.dtype, options, reduce, inplace)
    if not (logits.requires_grad and torch.is_grad_enabled()):
        grad_scale = None
    source = Source("logits", logits, length=logits.shape[1] - 1)
    objective = Objective(source, inputs, options, reduce, early=grad_scale is not None)
    if inplace and saved_tensors_hooks(True) is not None:
        # Under these hooks, which checkpointing uses, autograd does not notice an overwritten
        # tensor, so another operation that saved the logits would read their gradient instead.
        inplace = False
    logits = arrived(logits)
    if (cap := objective.problem.rule.softcap) is not None:
        logits = _Cap.apply(logits.contiguous(), cap, objective.kernels)  # type: ignore[no-untyped-call]
    if logits.stride(2) != 1 or (inplace and overlaps_itself(logits)):
        logits = logits.contiguous()
    value, kl, clipped = _Loss.apply(logits, objective, inplace, grad_scale)  # type: ignore[no-untyped-call]
    if reduce:
        return value, objective.metrics(kl, clipped)
    return value, kl if objective.problem.rule.numbers.beta else None, clipped


def _checked_grad_scale(
    grad_scale: float | None, dtype: torch.dtype, options: Options, reduce: bool, inplace: Inplace
) -> float | None:
    if inplace not in (True, False, "forward"):
        raise ValueError(f"inplace must be True, False or 'forward', got {inplace!r}")
    if grad_scale is None:
        if inplace == "forward":
            raise ValueError("inplace='forward' needs grad_scale, the expected upstream gradient")
        return None
    if not reduce or options.importance_sampling_level == "sequence":
        raise ValueError("grad_scale needs reduce=True and importance_sampling_level='token'")
    if inplace == "forward" and dtype == torch.float16:
        raise ValueError(
            "inplace='forward' needs bfloat16 or float32 logits: a float16 gradient underflows, "
            "so it cannot be rescaled for another upstream gradient"
        )
    if not 1e-20 <= abs(number("grad_scale", grad_scale)) <= 1e20:
        raise ValueError(f"grad_scale must be between 1e-20 and 1e20 in size, got {grad_scale}")
    return float(grad_scale)


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, objective: Objective, inplace: Inplace, grad_scale: float | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        kernels, problem, rows = objective.kernels, objective.problem, _rows(logits)
        early = None if grad_scale is None else _target(logits, overwrite=inplace == "forward")
        if early is None or grad_scale is None or not objective.one_pass:
            kernels.score(problem, rows)
        else:
            kernels.score_and_differentiate(
                problem, rows, early, objective.loss_weights, grad_scale
            )
        outputs = objective.finish(ctx)
        if early is not None and grad_scale is not None and not objective.one_pass:
            kernels.differentiate(problem, rows, early, objective.slopes(grad_scale))

        ctx.save_for_backward(logits, *objective.read_in_backward())
        ctx.objective, ctx.inplace, ctx.grad_scale = objective, inplace, grad_scale
        ctx.early, ctx.logits_are_gone = early, early is not None and inplace == "forward"
        return outputs

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return None, None, None, None
        upstream = checked_upstream(upstream)
        logits, objective = ctx.saved_tensors[0], ctx.objective
        kernels, problem = objective.kernels, objective.problem
        # Whoever receives the gradient may change it, so it is handed over only once.
        gradient, ctx.early = ctx.early, None
        if ctx.logits_are_gone:
            if gradient is None:
                raise RuntimeError(
                    "the logits were overwritten: backward twice needs inplace=False"
                )
            kernels.rescale(gradient, upstream, ctx.grad_scale)
        else:
            already_right = None if gradient is None else (upstream, ctx.grad_scale)
            if gradient is None:
                gradient = _target(logits, overwrite=bool(ctx.inplace))
            slopes = objective.slopes(upstream)
            kernels.differentiate(problem, _rows(logits), gradient, slopes, already_right)
        return gradient, None, None, None


class _Cap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, cap: float, kernels: Kernels) -> Tensor:
        ctx.save_for_backward(logits)
        ctx.cap, ctx.kernels = cap, kernels
        return kernels.capped(logits, cap)

    @staticmethod
    def backward(ctx: Any, of_capped: Tensor) -> tuple[Tensor, None, None]:
        (logits,) = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        ctx.kernels.differentiate_cap(logits, of_capped.contiguous(), ctx.cap, gradient)
        return gradient, None, None


def _rows(logits: Tensor) -> Rows:
    return Rows(logits, first=0, scored=logits.shape[1] - 1)


def _target(logits: Tensor, overwrite: bool) -> Tensor:
    if not overwrite:
        return logits.new_empty(logits.shape)
    # Any operation that saved the logits for its own backward now raises instead of being wrong.
    torch.autograd.graph.increment_version(logits)
    return logits.data
