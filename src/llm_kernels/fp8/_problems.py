"""What a GPU backend is asked to do, once views and leading dimensions are dealt with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from llm_kernels._memory_layout import VECTOR_BYTES

FP8 = torch.float8_e4m3fn
LARGEST_FP8 = 448.0
SMALLEST_MAGNITUDE = 1e-12

# y, xq, wq, x_scale, w_scale, bias
GemmLauncher = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None], None]
# xq, scale, x, then scale_ub as a tensor, and as the number that applies without one
QuantizeLauncher = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], None]


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def bucket(self) -> "Shape":
        """M rounded up to a power of two, and to the tensor cores' narrowest operand."""
        return self._replace(m=max(8, 1 << (self.m - 1).bit_length()))


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int

    @classmethod
    def of(cls, device: torch.device) -> "Gpu":
        if device.type != "cuda":
            return cls("Triton interpreter", (0, 0), 4)
        found = torch.cuda.get_device_properties(device)
        return cls(found.name, (found.major, found.minor), found.multi_processor_count)


@dataclass(frozen=True)
class Gemm:
    """Rows are dense and 16-byte aligned, and K is a multiple of 16. Scales and bias are dense."""

    shape: Shape
    x_stride: int
    w_stride: int
    bias_dtype: torch.dtype | None
    fast_accum: bool
    device: torch.device


@dataclass(frozen=True)
class Quantization:
    """Dense rows, a stride apart in elements, from a 16-byte aligned address."""

    rows: int
    columns: int
    stride: int
    dtype: torch.dtype
    device: torch.device

    @property
    def width(self) -> int:
        """Elements per memory access. It divides the columns and the stride."""
        per_vector = VECTOR_BYTES // self.dtype.itemsize
        return per_vector if self.columns % per_vector == 0 else 1
