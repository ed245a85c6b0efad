"""The kernels of `_problem.Kernels` in Triton: their tilings and launches."""

from typing import Any

import torch
from torch import Tensor

from llm_kernels._devices import made_current, multiprocessors
from llm_kernels._integers import ceil_div
from llm_kernels._memory_layout import VECTOR_BYTES
from llm_kernels._triton_options import LAUNCH_OPTIONS
from llm_kernels.grpo import _triton_cap, _triton_rows, _triton_tokens
from llm_kernels.grpo._problem import Problem, Rows

# Tiles count 16-byte accesses.
_TILE, _WARPS = 1024, 8
# From here on the rows in flight overflow L2, so fewer and larger programs take them.
_LONG_ROW_BYTES = 160 * 1024
_TOKEN_BLOCK = 1024
# For a kernel that mostly has nothing to do, and should cost no more than its launch.
_FEW_PROGRAMS_EACH = 8


def score(problem: Problem, rows: Rows) -> None:
    logits = rows.logits
    arguments = *_row_arguments(problem, rows), problem.batch.valid
    _launch(_triton_rows.grpo_score, _all_rows(logits), *arguments, **_tiling(logits))


def token_losses(problem: Problem) -> Tensor:
    batch, rule = problem.batch, problem.rule
    out = problem.scores.new_empty(5, *batch.ids.shape)
    _launch(
        _triton_tokens.grpo_token_losses,
        len(batch.ids) if out.numel() else 0,
        *(out, problem.scores, batch.counts, *_token_arguments(problem)),
        *(batch.ids.numel(), rule.numbers, rule.family, rule.per_sequence, rule.bias_correction),
        BLOCK=_TOKEN_BLOCK,
        num_warps=16,
    )
    return out


def differentiate(
    problem: Problem,
    rows: Rows,
    out: Tensor,
    slopes: Tensor,
    unless_equal: tuple[Tensor, float] | None = None,
) -> None:
    tiles = ceil_div(out.shape[2], _TILE * _width(out))
    programs = _all_rows(out) * tiles
    _launch(
        _triton_rows.grpo_differentiate,
        programs if unless_equal is None else min(programs, _few_programs(out)),
        *_row_arguments(problem, rows),
        *_out_arguments(out),
        *(_all_rows(out), slopes, *(unless_equal or (slopes, 0.0)), tiles),
        IN_STEP=rows.is_in_step_with(out),
        CONDITIONAL=unless_equal is not None,
        **_tiling(out),
    )


def score_and_differentiate(
    problem: Problem, rows: Rows, out: Tensor, weights: Tensor, scale: float
) -> None:
    rule = problem.rule
    is_long = out.shape[2] * out.element_size() >= _LONG_ROW_BYTES
    _launch(
        _triton_rows.grpo_one_pass,
        _all_rows(out),
        *_row_arguments(problem, rows),
        *_out_arguments(out),
        *_token_arguments(problem),
        *(weights, scale, rule.numbers, rule.family, rule.bias_correction),
        IN_STEP=rows.is_in_step_with(out),
        **_tiling(out, 2 if is_long else 1),
    )


def rescale(gradient: Tensor, upstream: Tensor, expected: float) -> None:
    _, rows, vocabulary = gradient.shape
    _launch(
        _triton_rows.grpo_rescale,
        min(_all_rows(gradient), _few_programs(gradient)),
        gradient,
        *(*gradient.stride()[:2], vocabulary, rows, _all_rows(gradient), upstream, expected),
        **_tiling(gradient),
    )


def scaled(total: Tensor, factor: Tensor, dtype: torch.dtype) -> Tensor:
    out = torch.empty_like(total, dtype=dtype)
    programs = ceil_div(out.numel(), _TILE * _width(total))
    _launch(_triton_rows.grpo_scaled, programs, total, out, factor, out.numel(), **_tiling(total))
    return out


def capped(logits: Tensor, cap: float) -> Tensor:
    out = torch.empty_like(logits, dtype=torch.float32)
    programs = ceil_div(out.numel(), _TILE * _width(logits))
    _launch(_triton_cap.grpo_cap, programs, logits, out, cap, out.numel(), **_tiling(logits))
    return out


def differentiate_cap(logits: Tensor, of_capped: Tensor, cap: float, out: Tensor) -> None:
    programs = ceil_div(out.numel(), _TILE * _width(logits))
    arguments = logits, of_capped, out, cap, out.numel()
    _launch(_triton_cap.grpo_differentiate_cap, programs, *arguments, **_tiling(logits))


def _launch(kernel: Any, programs: int, first: Tensor, *arguments: Any, **constants: Any) -> None:
    if programs:
        with made_current(first.device):
            kernel[(programs,)](first, *arguments, **constants, **LAUNCH_OPTIONS)


def _row_arguments(problem: Problem, rows: Rows) -> tuple[Any, ...]:
    logits = rows.logits
    layout = *logits.stride()[:2], logits.shape[2], logits.shape[1], rows.scored, rows.first
    return logits, *layout, problem.batch.ids, problem.scores, 1 / problem.rule.temperature


def _out_arguments(out: Tensor) -> tuple[Any, ...]:
    return out, *out.stride()[:2]


def _token_arguments(problem: Problem) -> tuple[Any, ...]:
    batch = problem.batch
    optional = batch.old, batch.ref, batch.correction
    facts = *(tensor is not None for tensor in optional), batch.corrects_each_token
    present = sum(fact << bit for bit, fact in enumerate(facts))
    pointers = (batch.advantages if tensor is None else tensor for tensor in optional)
    return batch.valid, *pointers, batch.advantages, present, batch.ids.shape[1]


def _tiling(tensor: Tensor, multiple: int = 1) -> dict[str, Any]:
    return {"VECTORS": _TILE * multiple, "WIDTH": _width(tensor), "num_warps": _WARPS * multiple}


def _width(tensor: Tensor) -> int:
    return VECTOR_BYTES // tensor.element_size()


def _all_rows(tensor: Tensor) -> int:
    return tensor.shape[0] * tensor.shape[1]


def _few_programs(tensor: Tensor) -> int:
    return _FEW_PROGRAMS_EACH * multiprocessors(tensor.device)
