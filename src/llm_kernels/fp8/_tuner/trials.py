"""Checks and times configurations on one shape."""

import time
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import Config
from llm_kernels.fp8._dispatch import gemm_launcher
from llm_kernels.fp8._problems import FP8, Gemm
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tiles import MOST_DECODE_ROWS

_CHECKED_ROWS = 256
_MOST_COPIES = 56
# Enough for the cache to settle, with earlier results on their way back to memory.
_CACHE_MULTIPLE = 32
# About 0.3 ms of an H100: longer replays add nothing, and heat it.
_MOST_FLOPS = 4.5e11
_REST_MULTIPLE = 5


class Timer(Protocol):
    cache_bytes: int

    def seconds(self, calls: Callable[[], object], touched_bytes: int) -> float: ...


class Rejected(Exception):
    """A configuration computes a wrong result, or does not fit this GPU."""


def problem_for(key: Key, device: torch.device) -> Gemm:
    return Gemm(key.shape, key.shape.k, key.shape.k, None, key.fast_accum, device)


class Trials:
    def __init__(self, key: Key, device: torch.device, timer: Timer) -> None:
        self._problem, self._timer = problem_for(key, device), timer
        m, n, k = key.shape
        generator = torch.Generator(device).manual_seed(0)
        # As quantisation leaves normal values: the power that a product draws depends on its data.
        xq, wq = (
            torch.randn(rows, k, device=device, generator=generator).mul_(100).clamp_(-448, 448)
            for rows in (m, n)
        )
        scales = [torch.rand(rows, device=device, generator=generator) + 0.5 for rows in (m, n)]
        y = torch.empty(m, n, dtype=torch.bfloat16, device=device)
        first = [y, xq.to(FP8), wq.to(FP8), *scales]
        self._call_bytes = sum(t.nbytes for t in first)
        by_size = ceil_div(_CACHE_MULTIPLE * timer.cache_bytes, self._call_bytes)
        copies = min(max(by_size, 2), _MOST_COPIES, ceil_div(int(_MOST_FLOPS), 2 * m * n * k))
        self._copies = [first] + [[t.clone() for t in first] for _ in range(copies - 1)]

        self._rows = torch.linspace(0, m - 1, min(m, _CHECKED_ROWS), device=device).long()
        self._exact = first[1].double()[self._rows] @ first[2].double().T
        self._exact *= scales[0][self._rows, None].double() * scales[1].double()
        self._allowed = _allowed_error(self._exact, k, key.fast_accum)

    def seconds(self, config: Config) -> float:
        """Raises Rejected."""
        launch = gemm_launcher(self._problem, config)

        def call_each(copies: list[list[Tensor]] = self._copies) -> None:
            for y, xq, wq, x_scale, w_scale in copies:
                launch(y, xq, wq, x_scale, w_scale, None)

        y = self._copies[0][0].fill_(torch.nan)
        try:
            call_each(self._copies[:1])
        except Exception as error:
            # By name, since the CUDA backend works without Triton.
            if type(error).__name__ == "OutOfResources":
                raise Rejected(str(error)) from error
            raise
        errors = (y[self._rows] - self._exact).abs() / self._allowed
        # The sum finds an unwritten element in any row.
        worst = errors.max().where(y.sum().isfinite(), torch.nan).item()
        if not worst <= 1:
            raise Rejected(f"its result is off by {worst:.3g} times the tolerance")
        return self._seconds_per_copy(call_each)

    def seconds_of_peer(self, multiply: Callable[..., object]) -> float:
        """On the same inputs, and like ours with an output for each call."""
        copies = [operands for _, *operands in self._copies]
        multiply(*copies[0])
        return self._seconds_per_copy(lambda: [multiply(*each) for each in copies])

    def _seconds_per_copy(self, call_each: Callable[[], object]) -> float:
        span = self._timer.seconds(call_each, len(self._copies) * self._call_bytes)
        if self._problem.shape.m > MOST_DECODE_ROWS:
            # Otherwise the power limit would lower the clock for the next configuration.
            time.sleep(_REST_MULTIPLE * span)
        return span / len(self._copies)


def _allowed_error(exact: Tensor, k: int, fast_accum: bool) -> Tensor:
    """Rounding to bf16, and the tensor cores' truncation, which grows with the sum's length."""
    truncation = 2**-7 + (k if fast_accum else 128) * 2**-18
    return exact.abs() * (2**-8 + truncation) + exact.square().mean().sqrt() * truncation
