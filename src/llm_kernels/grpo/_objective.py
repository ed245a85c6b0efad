"""One call's loss as a function of its tokens' log-probabilities. Both forms build on it."""

import functools
from typing import Any

import torch
from torch import Tensor

from llm_kernels._backends import check_backend_name, choose_backend
from llm_kernels._distributed import arrived
from llm_kernels._routing import route, unsupported_transform
from llm_kernels.grpo import _torch
from llm_kernels.grpo._arguments import Inputs, Options
from llm_kernels.grpo._batch import Source, checked_batch
from llm_kernels.grpo._problem import Kernels, Problem
from llm_kernels.grpo._reduction import reduction_weights
from llm_kernels.grpo._rule import checked_rule


class Objective:
    def __init__(
        self, source: Source, inputs: Inputs, options: Options, reduce: bool, early: bool
    ) -> None:
        """Checks the arguments that the forms share. `early` asks for gradients during forward."""
        rule = checked_rule(options)
        # A pooled token's slope is not known until its whole sequence is scored.
        self.one_pass = early and not rule.pools
        self.kernels = _kernels(options.backend, source.tensor.device, self.one_pass)
        batch = checked_batch(source, inputs, options.beta)
        self.problem = Problem(rule, batch, batch.counts.new_empty(batch.ids.numel(), 4))
        self._weights = reduction_weights(options, batch) if reduce else None
        self._has_mask = inputs.completion_mask is not None

    @functools.cached_property
    def valid_tokens(self) -> Tensor | None:
        """Their places in the flattened batch, or None if every token is to be computed.

        It waits for the device, which a CUDA graph cannot do.
        """
        valid = self.problem.batch.valid
        is_captured = valid.is_cuda and torch.cuda.is_current_stream_capturing()
        if not self._has_mask or valid.is_meta or is_captured:
            return None
        places = valid.view(-1).nonzero()[:, 0]
        return places if len(places) < valid.numel() else None

    @property
    def loss_weights(self) -> Tensor:
        """`[B]`: what one token of each sequence counts in the reduced loss."""
        assert self._weights is not None
        return self._weights[0]

    def outputs(self) -> Tensor:
        """Once every row is scored: the loss, KL and clip outputs, stacked."""
        terms = self.kernels.token_losses(self.problem)
        outputs, self._derivatives = terms[:3], terms[3:]
        if self._weights is None:
            return outputs
        return (outputs * self._weights[:, :, None]).sum((1, 2))

    def finish(self, ctx: Any) -> tuple[Tensor, Tensor, Tensor]:
        """`outputs`, as those of an autograd function."""
        # Autograd would forbid `loss /= steps` on a view.
        loss, kl, clipped = (output.detach() for output in self.outputs().unbind())
        ctx.mark_non_differentiable(kl, clipped)
        ctx.set_materialize_grads(False)
        return loss, kl, clipped

    def slopes(self, upstream: Tensor | float) -> Tensor:
        """`[B, L]`: the gradient in each token's log-probability, 0 where it is masked."""
        batch = self.problem.batch
        if self._weights is not None:
            upstream = self.loss_weights[:, None] * upstream
        upstream = torch.where(batch.valid, upstream, 0.0).contiguous()
        by_lp, by_ratio = self._derivatives * upstream
        if not self.problem.rule.per_sequence:
            return torch.add(by_lp, by_ratio)
        shared = by_ratio.sum(1, keepdim=True) / batch.counts[:, None]
        return torch.where(batch.valid, by_lp + shared, 0.0)

    def read_in_backward(self) -> tuple[Tensor, ...]:
        """These may be the caller's own tensors. Saving them lets autograd notice an edit."""
        return self.problem.batch.ids, self.problem.batch.valid

    def metrics(self, kl: Tensor, clipped: Tensor) -> list[Tensor]:
        return [kl, clipped] if self.problem.rule.numbers.beta else [clipped]


def checked_upstream(upstream: Tensor) -> Tensor:
    """`once_differentiable` would pass a constant one, and so drop the loss's own curvature."""
    if route(upstream) == "transform":
        raise unsupported_transform("the GRPO loss")
    if torch.is_grad_enabled():
        raise RuntimeError(
            "the GRPO loss has no second derivative, which create_graph=True asks for"
        )
    return arrived(upstream)


def _kernels(backend: str | None, device: torch.device, one_pass: bool) -> Kernels:
    check_backend_name(backend)
    chosen = choose_backend(backend, device, ("cuda", "triton") if one_pass else ("triton",))
    if chosen == "cuda" and not one_pass:
        raise ValueError(
            "backend 'cuda' is the one-pass kernel alone. It needs a gradient to compute, token "
            "level and any loss_type but 'vespo'; on logits grad_scale, on hidden states no float16"
        )
    if chosen == "torch":
        return _torch
    # Imported on first use: Triton is slow to load, and reads TRITON_INTERPRET when it does.
    if chosen == "cuda":
        from llm_kernels.grpo import _cuda

        return _cuda
    from llm_kernels.grpo import _triton

    return _triton
