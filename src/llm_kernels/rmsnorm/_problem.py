"""What a GPU backend is asked to do, once views and leading dimensions are dealt with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from llm_kernels._integers import ceil_div
from llm_kernels._memory_layout import VECTOR_BYTES

# out, x, residual and weight, then their four addresses, which the caller has at hand.
# In the fused form `out` is `x`; in the plain one `residual` is unused.
# A quantised problem takes out or None, x, residual and weight, then the FP8 rows and their scales.
Launcher = Callable[..., None]


@dataclass(frozen=True)
class Problem:
    """Dense rows, a stride apart in elements. Every base address is 16-byte aligned."""

    rows: int
    hidden: int
    dtype: torch.dtype
    device: torch.device
    eps: float
    fused: bool
    x_stride: int
    residual_stride: int
    multiprocessors: int
    has_clusters: bool = False
    quantized: bool = False

    @property
    def out_stride(self) -> int:
        return self.x_stride if self.fused and not self.quantized else self.hidden

    @property
    def width(self) -> int:
        """Elements per memory access. It divides the hidden size and every stride."""
        return _width(self.hidden, self.dtype)


@dataclass(frozen=True)
class BackwardProblem:
    """Laid out as in `Problem`. The gradients are written contiguously."""

    rows: int
    hidden: int
    dtype: torch.dtype
    device: torch.device
    eps: float
    upstream_stride: int
    x_stride: int
    multiprocessors: int

    @property
    def width(self) -> int:
        return _width(self.hidden, self.dtype)

    def programs(self, rows_at_once: int, resident: int) -> int:
        """The fewest that finish in as few turns as a full GPU would. Each gets a row."""
        tiles = ceil_div(self.rows, rows_at_once)
        turns = ceil_div(tiles, resident * self.multiprocessors)
        return ceil_div(tiles, turns)


class BackwardKernels(NamedTuple):
    partial_rows: int  # of the fp32 buffer in which the weight's gradient is summed
    # The weight's gradient, x's gradient, that buffer, the upstream gradient, x and the weight.
    launch: Callable[..., None]


def _width(hidden: int, dtype: torch.dtype) -> int:
    per_vector = VECTOR_BYTES // dtype.itemsize
    return per_vector if hidden % per_vector == 0 else 1
