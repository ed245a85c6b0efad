"""How each loss type turns per-token losses into one number."""

import torch
from torch import Tensor, distributed

from llm_kernels.grpo._arguments import Options
from llm_kernels.grpo._batch import Batch
from llm_kernels.grpo._rule import number, positive


def reduction_weights(options: Options, batch: Batch) -> Tensor:
    """`[3, B]`: what one token of each sequence counts in the loss, the KL and the clip metric."""
    counts, loss_type = batch.counts, options.loss_type
    sequences, length = batch.ids.shape
    tokens = counts.sum().clamp_(min=1)
    if loss_type in ("grpo", "sapo"):
        divisor = counts.clamp(min=1) * sequences
    elif loss_type == "luspo":
        divisor = counts.new_full((), sequences)
    elif loss_type == "dr_grpo":
        given = options.max_completion_length
        longest = max(length, 1) if given is None else positive("max_completion_length", given)
        divisor = counts.new_full((), sequences * longest)
    elif loss_type == "bnpo":
        divisor = tokens
    else:
        divisor = _tokens_per_rank(counts, tokens, options.num_items_in_batch)
    return torch.stack([each.expand(sequences) for each in (divisor, tokens, tokens)]).reciprocal_()


def _tokens_per_rank(counts: Tensor, own_tokens: Tensor, given: float | Tensor | None) -> Tensor:
    in_group = distributed.is_available() and distributed.is_initialized()
    ranks = distributed.get_world_size() if in_group else 1
    if isinstance(given, Tensor):
        if given.numel() != 1:
            raise ValueError(f"num_items_in_batch has shape {tuple(given.shape)}, not one element")
        total = given.detach().reshape(()).to(counts)
    elif given is not None:
        if number("num_items_in_batch", given) < 0:
            raise ValueError(f"num_items_in_batch must not be negative, got {given}")
        total = counts.new_full((), float(given))
    elif ranks > 1:
        total = counts.sum()
        distributed.all_reduce(total)
    else:
        return own_tokens
    return (total / ranks).clamp_(min=1)
