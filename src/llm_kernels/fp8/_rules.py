"""Configurations for the shapes and GPUs that no table lists."""

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import Config, CudaConfig, TritonConfig
from llm_kernels.fp8._cost import microseconds, work_of
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tiles import MOST_DECODE_ROWS, even_tiles


def choose(shape: Shape, fast_accum: bool, backend: str, gpu: Gpu) -> tuple[Config, str]:
    """A configuration, and the rule that gave it."""
    if backend == "triton":
        return _triton(shape, fast_accum, gpu)
    return ranked_tiles(shape, fast_accum, gpu)[0], "the cost model finds this tile the fastest"


def ranked_tiles(shape: Shape, fast_accum: bool, gpu: Gpu) -> list[CudaConfig]:
    tiles = even_tiles(shape, fast_accum, gpu)
    return sorted(tiles, key=lambda tile: microseconds(work_of(shape, tile, fast_accum, gpu)))


def _triton(shape: Shape, fast_accum: bool, gpu: Gpu) -> tuple[Config, str]:
    """Every choice fits the 99 KiB of shared memory that the smallest FP8 GPUs have."""
    if shape.m > MOST_DECODE_ROWS:
        return TritonConfig(128, 128, warps=8), "M is over 128, so it gets square tiles"
    tiles = ceil_div(shape.n, 64)
    split = max(1, min(8, gpu.multiprocessors // tiles, shape.k // 1024))
    block_m = max(16, shape.bucket().m)
    block_k = 256 if block_m <= 32 else 128
    config = TritonConfig(block_m, 64, block_k, swap=block_m < 64, split_k=split, stages=4)
    return config, "M is at most 128, so K is split until the tiles fill the GPU"
