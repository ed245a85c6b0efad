"""What a GPU backend is asked to do, once views and leading dimensions are dealt with."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from llm_kernels._integers import ceil_div
from llm_kernels._memory_layout import VECTOR_BYTES

FP8 = torch.float8_e4m3fn
LARGEST_FP8 = 448.0
SMALLEST_MAGNITUDE = 1e-12
# Of any size or stride. Their products are 64-bit, and a tile may reach past the end.
LARGEST_SIZE = 2**31 - 2**16

# y, xq, wq, x_scale, w_scale, bias
GemmLauncher = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None], None]
# xq, scale, x, then scale_ub as a tensor, and as the number that applies without one
QuantizeLauncher = Callable[[Tensor, Tensor, Tensor, Tensor | None, float], None]


def padded_columns(k: int) -> int:
    """K as the GEMM kernels get it: a row is whole 16-byte vectors, and at least one."""
    return max(1, ceil_div(k, VECTOR_BYTES)) * VECTOR_BYTES


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @classmethod
    def parse(cls, text: str) -> "Shape":
        if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
            raise ValueError(f"a shape is MxNxK, such as 16x4096x14336, got {text!r}")
        return cls(*map(int, text.split("x")))

    def bucket(self) -> "Shape":
        """With M rounded up to a power of two, from the narrowest tile's 8."""
        return Shape(max(8, 1 << (self.m - 1).bit_length()), self.n, padded_columns(self.k))


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    bandwidth: float  # of its memory at the peak, in bytes per second

    def __str__(self) -> str:
        return f"{self.name} has {self.capability[0]}.{self.capability[1]}"

    @classmethod
    def of(cls, device: torch.device) -> "Gpu":
        if device.type != "cuda":
            return cls("Triton interpreter", (0, 0), 4, 0)
        found = torch.cuda.get_device_properties(device)
        # Kilohertz and bits, with two transfers in a cycle.
        bandwidth = 2e3 * found.memory_clock_rate * found.memory_bus_width / 8
        return cls(found.name, (found.major, found.minor), found.multi_processor_count, bandwidth)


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
