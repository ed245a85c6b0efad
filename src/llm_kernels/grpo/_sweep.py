"""The products around the loss: logits exist a chunk of tokens at a time, in one reused buffer."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from llm_kernels._integers import ceil_div
from llm_kernels.grpo._objective import Objective
from llm_kernels.grpo._problem import Kernels, Problem, Rows

# Each chunk reads and writes the weight's whole gradient, which only a long chunk's product hides.
_MOST_ROWS = 4096
# Enough for the products to be bound by arithmetic rather than by reading the weight.
_FEWEST_ROWS = 512
_ROWS_OF_A_TILE = 256
# Of soft-capped logits, which are held in fp32.
_CAPPED_ROWS = 512
# Unless the logits' rows start and end at multiples of this, cuBLAS is six times slower.
_ROW_ALIGNMENT = 64

Wanted = tuple[bool, bool]  # the gradients in the hidden states and in the weight


class _OnlyChunk(NamedTuple):
    """Its product is the weight's whole gradient, so it can wait for the upstream gradient."""

    of_logits: Tensor
    states: Tensor


class Gradients(NamedTuple):
    kernels: Kernels
    dtype: torch.dtype
    of_hidden: Tensor | None
    of_weight: Tensor | _OnlyChunk | None  # a tensor is the sum over the chunks, in fp32

    def times(self, upstream: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Can be called once."""
        of_hidden, of_weight = self.of_hidden, self.of_weight
        if of_hidden is not None and upstream is not None:
            self.kernels.rescale(of_hidden, upstream, 1.0)
        if of_weight is None:
            return of_hidden, None
        if isinstance(of_weight, Tensor):
            if upstream is None:
                return of_hidden, of_weight.to(self.dtype)
            return of_hidden, self.kernels.scaled(of_weight, upstream, self.dtype)
        of_logits, states = of_weight
        if upstream is not None:
            self.kernels.rescale(states[None], upstream, 1.0)
        product = states.new_empty(of_logits.shape[1], states.shape[1])
        for part in _parts(len(product)):
            torch.mm(of_logits[:, part].T, states, out=product[part])
        return of_hidden, product


class Sweep:
    """One pass over the tokens that count. `problem` holds only those."""

    def __init__(
        self, hidden: Tensor, weight: Tensor, objective: Objective, wanted: Wanted
    ) -> None:
        self._hidden, self._weight, self._objective = hidden, weight, objective
        self.problem, self._places = objective.problem, objective.valid_tokens
        if self._places is not None:
            whole = objective.problem
            batch = whole.batch.of_tokens(self._places)
            self.problem = Problem(whole.rule, batch, self.of_tokens(whole.scores))
        self._step = _chunk_rows(self.problem.batch.ids.numel(), weight, wanted[1])

    def of_tokens(self, values: Tensor) -> Tensor:
        return values if self._places is None else values[self._places]

    def of_sequences(self, values: Tensor) -> Tensor:
        return values if self._places is None else values[self._places // self._hidden.shape[1]]

    def hand_back_scores(self) -> None:
        if self._places is not None:
            self._objective.problem.scores.index_copy_(0, self._places, self.problem.scores)

    def run(self, visit: Callable[[Rows], None], wanted: Wanted) -> Gradients:
        """Hands each chunk's logits to `visit`, which leaves any wanted gradient in their place."""
        hidden, weight, step = self._hidden, self._weight, self._step
        tokens, vocabulary = self.problem.batch.ids.numel(), len(weight)
        of_hidden = None
        if wanted[0]:
            of_hidden = (hidden.new_empty if self._places is None else hidden.new_zeros)(
                hidden.shape
            )
        of_weight: Tensor | _OnlyChunk | None = None
        if wanted[1] and not 0 < tokens <= step:
            make_sum = weight.new_empty if tokens else weight.new_zeros
            of_weight = make_sum(weight.shape, dtype=torch.float32)
        buffer = hidden.new_empty(min(step, tokens), vocabulary + -vocabulary % _ROW_ALIGNMENT)
        for first in range(0, tokens, step):
            chunk = slice(first, min(first + step, tokens))
            states = self._states(chunk)
            logits = buffer[: len(states), :vocabulary]
            for part in _parts(vocabulary):
                torch.mm(states, weight[part].T, out=logits[:, part])
            if self.problem.rule.softcap is None:
                visit(Rows(logits[None], first, len(states)))
            else:
                self._visit_capped(visit, buffer[: len(states)], first, any(wanted))
            if of_hidden is not None:
                self._write_rows(of_hidden.flatten(0, 1), chunk, logits)
            if isinstance(of_weight, Tensor):
                for part in _parts(vocabulary):
                    _add_product(of_weight[part], logits[:, part].T, states, keep=int(first > 0))
            elif wanted[1]:
                of_weight = _OnlyChunk(logits, states)
        return Gradients(self._objective.kernels, weight.dtype, of_hidden, of_weight)

    def _visit_capped(
        self, visit: Callable[[Rows], None], padded: Tensor, first: int, differentiates: bool
    ) -> None:
        """The cap's derivative needs the raw logits, so `visit` gets a copy of a few at a time."""
        kernels, cap = self._objective.kernels, self.problem.rule.softcap
        assert cap is not None
        for start in range(0, len(padded), _CAPPED_ROWS):
            raw = padded[start : start + _CAPPED_ROWS]
            capped = kernels.capped(raw, cap)
            visit(Rows(capped[None, :, : len(self._weight)], first + start, len(raw)))
            if differentiates:
                kernels.differentiate_cap(raw, capped, cap, raw)
            del capped

    def _states(self, chunk: slice) -> Tensor:
        """A copy, with zeros for any masked tokens."""
        hidden, length = self._hidden, self._hidden.shape[1]
        if self._places is not None:
            return hidden[self._places[chunk] // length, self._places[chunk] % length].contiguous()
        if hidden.is_contiguous():
            states = hidden.flatten(0, 1)[chunk]
        else:
            # Flattening a slice of the hidden states would copy them all.
            places = torch.arange(chunk.start, chunk.stop, device=hidden.device)
            states = hidden[places // length, places % length]
        return states.where(self.problem.batch.valid.view(-1, 1)[chunk], 0.0).contiguous()

    def _write_rows(self, of_hidden: Tensor, chunk: slice, of_logits: Tensor) -> None:
        rows = of_hidden[chunk] if self._places is None else torch.empty_like(of_hidden[chunk])
        for index, part in enumerate(_parts(len(self._weight))):
            rows.addmm_(of_logits[:, part], self._weight[part], beta=index)
        if self._places is not None:
            of_hidden.index_copy_(0, self._places[chunk], rows)


def _parts(vocabulary: int) -> list[slice]:
    """The short part first, so that the hidden states' gradient is mostly rounded once."""
    aligned = vocabulary - vocabulary % _ROW_ALIGNMENT
    return [p for p in (slice(aligned, vocabulary), slice(0, aligned)) if p.start < p.stop]


def _chunk_rows(tokens: int, weight: Tensor, with_weight_gradient: bool) -> int:
    """Where it can, a chunk is no larger than the weight, whose gradient later takes its place."""
    width = weight.shape[1] if with_weight_gradient else 0
    most = min(max(width // _ROWS_OF_A_TILE * _ROWS_OF_A_TILE, _FEWEST_ROWS), _MOST_ROWS)
    # A chunk of all the tokens needs no sum in fp32, and may have the room of that instead.
    if weight.itemsize == 2 and 0 < tokens <= 2 * min(width, _MOST_ROWS):
        return tokens
    # Of about one size, since a short last chunk would cost the sum as much traffic as any other.
    even = ceil_div(max(tokens, 1), ceil_div(max(tokens, 1), most))
    return min(ceil_div(even, _ROWS_OF_A_TILE) * _ROWS_OF_A_TILE, most)


def _add_product(total: Tensor, left: Tensor, right: Tensor, keep: int) -> None:
    """Sums in fp32: in 16 bits, every chunk would round the total again."""
    if left.is_cuda and left.dtype != total.dtype:
        torch.addmm(total, left, right, total.dtype, beta=keep, out=total)
    else:
        total.addmm_(left.float(), right.float(), beta=keep)
