"""What this GPU can do at best, measured rather than read from a datasheet."""

import functools
from collections.abc import Iterable

import torch

from kernelwatch.worker.cuda.bursts import Action, rest
from kernelwatch.worker.cuda.memory_traffic import COPY_BYTES
from kernelwatch.worker.cuda.rotation import memory_bytes
from kernelwatch.worker.cuda.spans import span_seconds

_MATMUL_SIDE = {1: 8192, 2: 8192, 4: 4096, 8: 2048}


@functools.cache
def copy_bandwidth() -> float:
    """Measures the bytes read and written per second by a copy far larger than the caches."""
    size = min(COPY_BYTES, memory_bytes() // 16)
    source = torch.rand(size // 4, device="cuda")
    target = torch.empty_like(source)
    seconds = min(_best(lambda: target.copy_(source)), _best(lambda: torch.neg(source, out=target)))
    return 2 * source.nbytes / seconds


def arithmetic_dtype(tensors: Iterable[torch.Tensor]) -> torch.dtype:
    """The narrowest floating type among a case's tensors picks the matrix units' rate."""
    floating = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    return min(floating, key=lambda dtype: dtype.itemsize, default=torch.bfloat16)


@functools.cache
def matmul_rate(dtype: torch.dtype) -> float:
    """Measures the operations per second of the library's large matrix product, in a burst."""
    if dtype.itemsize == 1 and torch.cuda.get_device_capability() < (8, 9):
        return matmul_rate(torch.float16)
    side = _MATMUL_SIDE[dtype.itemsize]
    matrix = torch.randn(side, side, device="cuda")
    if dtype.itemsize == 1:
        matrix, one = matrix.to(torch.float8_e4m3fn), torch.ones((), device="cuda")
        scaled = functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=True)
        product = functools.partial(scaled, matrix, matrix.T, one, one)
    else:
        matrix = matrix.to(dtype)
        product = functools.partial(torch.mm, matrix, matrix.T)
    rest()
    return 2 * side**3 / _best(product)


def _best(action: Action) -> float:
    return min(span_seconds(action) for _ in range(5))
