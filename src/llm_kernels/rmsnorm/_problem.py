"""What a GPU backend is asked to do, once views and leading dimensions are dealt with."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES

# out, x, residual and weight, then their four addresses, which the caller has at hand.
# In the fused form `out` is `x`; in the plain one `residual` is unused.
Launcher = Callable[[Tensor, Tensor, Tensor, Tensor, int, int, int, int], None]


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

    @property
    def out_stride(self) -> int:
        return self.x_stride if self.fused else self.hidden

    @property
    def width(self) -> int:
        """Elements per memory access. It divides the hidden size and every stride."""
        per_vector = VECTOR_BYTES // self.dtype.itemsize
        return per_vector if self.hidden % per_vector == 0 else 1
