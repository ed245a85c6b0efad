"""What a backend is given, and what it must provide."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels.grpo._batch import Batch
from llm_kernels.grpo._rule import Rule


@dataclass(frozen=True)
class Problem:
    rule: Rule
    batch: Batch
    # [B * L, 4], filled in for valid tokens as their rows are scored: the token's log-probability,
    # the row's largest logit, the softmax's normaliser relative to that, and the probability of
    # all other tokens, which 1 - p would lose when the model is sure.
    scores: Tensor


class Rows(NamedTuple):
    """Logits of consecutive tokens of the flattened batch."""

    logits: Tensor  # [groups, rows, V], with dense rows
    first: int  # the token that the first row scores
    scored: int  # rows of each group that score a token; any others get a zero gradient

    def is_in_step_with(self, out: Tensor) -> bool:
        """Whether every row of `out` is aligned at the same columns as its row of logits."""
        gaps = [out.stride(axis) - self.logits.stride(axis) for axis in (0, 1)]
        offsets = out.data_ptr() - self.logits.data_ptr(), *(gap * out.itemsize for gap in gaps)
        return not any(offset % VECTOR_BYTES for offset in offsets)


class Kernels(Protocol):
    """Nothing here waits for the device. `out` is shaped like the logits, and may be them."""

    def score(self, problem: Problem, rows: Rows) -> None: ...

    def token_losses(self, problem: Problem) -> Tensor:
        """`[5, B, L]`: what `_formulas.token_loss` returns, and zeros for masked tokens."""

    def differentiate(
        self,
        problem: Problem,
        rows: Rows,
        out: Tensor,
        slopes: Tensor,
        unless_equal: tuple[Tensor, float] | None = None,
    ) -> None:
        """Writes the gradient of scored rows, given `slopes`, the gradient in each token's lp."""

    def score_and_differentiate(
        self, problem: Problem, rows: Rows, out: Tensor, weights: Tensor, scale: float
    ) -> None:
        """Both at once, for a rule that does not pool. A token counts `scale * weights[b]`."""

    def rescale(self, gradient: Tensor, upstream: Tensor, expected: float) -> None:
        """Multiplies `[groups, rows, V]` by `upstream / expected` in place."""

    def scaled(self, total: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
        """The product of a contiguous fp32 tensor and a scalar, rounded once."""

    def capped(self, logits: Tensor, cap: float) -> Tensor:
        """`cap * tanh(logits / cap)` of a contiguous tensor, in fp32."""

    def differentiate_cap(self, logits: Tensor, of_capped: Tensor, cap: float, out: Tensor) -> None:
        """Writes the gradient in `logits`, given that in `capped`. All three are contiguous."""
