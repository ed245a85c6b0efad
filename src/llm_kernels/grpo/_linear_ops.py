"""The loss on hidden states as torch operators, which torch.compile keeps in its graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from llm_kernels.grpo import _linear
from llm_kernels.grpo._arguments import Inputs, Options
from llm_kernels.grpo._batch import Source
from llm_kernels.grpo._objective import Objective
from llm_kernels.grpo._rule import pools
from llm_kernels.grpo._sweep import Wanted

# An operator takes only tensors, numbers and strings, so the options travel by kind.
_WORDS = ("loss_type", "importance_sampling_level", "backend")
_OTHERS = (*_WORDS, "use_bias_correction_kl", "num_items_in_batch")
_NUMBERS = tuple(name for name in Options._fields if name not in _OTHERS)
_TRUTHS = {"True": True, "False": False}
_ARGUMENTS = (
    "Tensor hidden, Tensor weight, bool[] wanted, float[] numbers, bool[] are_given, "
    "str loss_type, str level, str? backend, str bias_correction, Tensor? num_items_in_batch, "
    "Tensor? old_logp, Tensor? ref_logp, Tensor completion_ids, Tensor advantages, "
    "Tensor? completion_mask, Tensor? vllm_is_ratio"
)


def loss(
    hidden: Tensor, weight: Tensor, inputs: Inputs, options: Options
) -> tuple[Tensor, list[Tensor]]:
    hidden, weight = _linear.checked_operands(hidden, weight)
    numbers = [getattr(options, name) for name in _NUMBERS]
    items, bias = options.num_items_in_batch, options.use_bias_correction_kl
    if items is not None and not isinstance(items, Tensor):
        # As a tensor, since it changes with every batch.
        if items < 0:
            raise ValueError(f"num_items_in_batch must not be negative, got {items}")
        items = torch.ones((), device=hidden.device) * items
    outputs, *_ = _forward(
        hidden,
        weight,
        list(_linear.wanted_gradients(hidden, weight)),
        [0.0 if each is None else float(each) for each in numbers],
        [each is not None for each in numbers],
        *(getattr(options, name) for name in _WORDS),
        bias if isinstance(bias, str) else ("True" if bias else "False"),
        *(each.detach() if isinstance(each, Tensor) else each for each in (items, *inputs)),
    )
    kl, clipped = outputs[1].detach(), outputs[2].detach()
    return outputs[0].clone(), [kl, clipped] if options.beta else [clipped]


def _unpacked(
    numbers: Sequence[float], are_given: Sequence[bool], *rest: Any
) -> tuple[Inputs, Options]:
    named: dict[str, Any] = {
        name: value if is_given else None
        for name, value, is_given in zip(_NUMBERS, numbers, are_given, strict=True)
    }
    named |= zip(_OTHERS, rest, strict=False)
    bias = named["use_bias_correction_kl"]
    named["use_bias_correction_kl"] = _TRUTHS.get(bias, bias)
    return Inputs(*rest[len(_OTHERS) :]), Options(**named)


def _is_one_pass(hidden: Tensor, wanted: Wanted, options: Options) -> bool:
    is_pooled = pools(options.loss_type, options.importance_sampling_level == "sequence")
    return _linear.is_early(hidden, wanted) and not is_pooled


def _or_empty(
    gradients: tuple[Tensor | None, Tensor | None], like: Tensor
) -> tuple[Tensor, Tensor]:
    first, second = (like.new_empty(0) if each is None else each for each in gradients)
    return first, second


@torch.library.custom_op(
    "llm_kernels::fused_linear_grpo_loss",
    mutates_args=(),
    schema=f"({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
)
def _forward(
    hidden: Tensor, weight: Tensor, wanted: Wanted, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The three outputs. Then the two gradients, or else the scores and the slopes."""
    objective = _linear.objective_of(hidden, *_unpacked(*rest), wanted)
    early = _linear.score(hidden, weight, objective, wanted)
    outputs = objective.outputs()
    if early is None:
        return outputs, objective.problem.scores, objective.slopes(1.0)
    return outputs, *_or_empty(early.times(None), hidden)


@_forward.register_fake
def _forward_like(
    hidden: Tensor, weight: Tensor, wanted: Wanted, *rest: Any
) -> tuple[Tensor, Tensor, Tensor]:
    def floats(*shape: int) -> Tensor:
        return hidden.new_empty(shape, dtype=torch.float32)

    sequences, length, _ = hidden.shape
    if not _is_one_pass(hidden, wanted, _unpacked(*rest)[1]):
        return floats(3), floats(sequences * length, 4), floats(sequences, length)
    of_hidden = hidden.new_empty(hidden.shape) if wanted[0] else None
    of_weight = weight.new_empty(weight.shape) if wanted[1] else None
    return floats(3), *_or_empty((of_hidden, of_weight), hidden)


@torch.library.custom_op(
    "llm_kernels::fused_linear_grpo_loss_backward",
    mutates_args=(),
    schema=f"(Tensor scores, Tensor slopes, {_ARGUMENTS}) -> (Tensor, Tensor)",
)
def _backward(
    scores: Tensor,
    slopes: Tensor,
    hidden: Tensor,
    weight: Tensor,
    wanted: Wanted,
    *rest: Any,
) -> tuple[Tensor, Tensor]:
    # The slopes hold the reduction, so the ranks need not count their tokens again.
    source = Source("hidden", hidden, length=hidden.shape[1])
    objective = Objective(source, *_unpacked(*rest), reduce=False, early=False)
    objective.problem.scores.copy_(scores)
    gradients = _linear.differentiate(hidden, weight, objective, slopes.contiguous(), wanted)
    return _or_empty(gradients, hidden)


@_backward.register_fake
def _backward_like(
    scores: Tensor, slopes: Tensor, hidden: Tensor, weight: Tensor, wanted: Wanted, *_: Any
) -> tuple[Tensor, Tensor]:
    of_hidden = hidden.new_empty(hidden.shape) if wanted[0] else None
    return _or_empty((of_hidden, weight.new_empty(weight.shape) if wanted[1] else None), hidden)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    hidden, weight, ctx.wanted, *rest = inputs
    tensors = len(Inputs._fields) + 1
    ctx.constants, ctx.argument_count = rest[:-tensors], len(inputs)
    ctx.is_one_pass = _is_one_pass(hidden, ctx.wanted, _unpacked(*rest)[1])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], hidden, weight, *rest[-tensors:])


def _differentiate(ctx: Any, of_outputs: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    first, second, hidden, weight, *tensors = ctx.saved_tensors
    # With a dimension, the factor keeps its fp32 precision in a product.
    upstream = of_outputs[:1]
    if ctx.is_one_pass:
        gradients = (first * upstream).to(hidden.dtype), (second * upstream).to(weight.dtype)
    else:
        arguments = hidden, weight, ctx.wanted, *ctx.constants, *tensors
        gradients = _backward(first, second * upstream, *arguments)
    given = (
        each if is_wanted else None for each, is_wanted in zip(gradients, ctx.wanted, strict=True)
    )
    return *given, *[None] * (ctx.argument_count - 2)


_forward.register_autograd(_differentiate, setup_context=_save)
