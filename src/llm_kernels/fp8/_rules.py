"""Configurations for the shapes and GPUs that no table lists."""

from collections.abc import Iterator
from dataclasses import replace

from llm_kernels.fp8._configs import STEP, Config, CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gpu, Shape, ceil_div

MOST_DECODE_ROWS = 128


def choose(shape: Shape, fast_accum: bool, backend: str, gpu: Gpu) -> tuple[Config, str]:
    """A configuration, and the rule that gave it."""
    if backend == "triton":
        return _triton(shape, fast_accum, gpu)
    if shape.m <= MOST_DECODE_ROWS:
        return _cuda_decode(shape, fast_accum, gpu)
    config = wide_tiles(shape, fast_accum, gpu)[0]
    return config, "M is over 128, so it gets the tile whose waves take the least time"


def _cuda_decode(shape: Shape, fast_accum: bool, gpu: Gpu) -> tuple[Config, str]:
    block_m, split = shape.bucket().m, 1
    while (
        split < 4
        and ceil_div(shape.n, 64) * split * 2 <= gpu.multiprocessors
        and shape.k >= 8 * STEP * split
    ):
        split *= 2
    waves = ceil_div(shape.n, 128 * gpu.multiprocessors)
    block_n = 8 * ceil_div(shape.n, 8 * max(1, waves * gpu.multiprocessors // split))
    config = CudaConfig(block_m, block_n, swap=True, cluster_k=split, evict_first=True)
    return config.with_stages(8), "M is at most 128, so w is spread evenly over the GPU"


def wide_tiles(shape: Shape, fast_accum: bool, gpu: Gpu) -> list[CudaConfig]:
    """Tiles with x as the A operand, the most promising first."""
    usable = (tile for tile in _wide_tiles(shape) if tile.obstacle(fast_accum) is None)
    return sorted(usable, key=lambda tile: _cycles(shape, tile, gpu))


def _wide_tiles(shape: Shape) -> Iterator[CudaConfig]:
    for block_m, widest in ((128, 256), (256, 192), (64, 256)):
        for block_n in range(widest, 31, -16):
            tile = CudaConfig(block_m, block_n).with_stages(6)
            pairs_fit = ceil_div(shape.m, block_m) % 2 == 0
            yield replace(tile, cluster_m=2) if pairs_fit else replace(tile, cluster_n=2)


def _cycles(shape: Shape, tile: CudaConfig, gpu: Gpu) -> float:
    """A rough count: in each step the slowest of three units sets the pace."""
    rows, columns = tile.block_m, tile.block_n
    clusters = ceil_div(shape.m, rows * tile.cluster_m) * ceil_div(
        shape.n, columns * tile.cluster_n
    )
    waves = ceil_div(clusters, max(1, gpu.multiprocessors // tile.cluster))
    tensor_cores = rows * columns / 32
    shared_memory = rows + columns * rows / 64 + (rows + columns) / 2
    l2 = (rows / tile.cluster_n + columns / tile.cluster_m) * 3.5
    step = max(tensor_cores, shared_memory, l2) + 30
    return waves * (ceil_div(shape.k, STEP) * step + rows * columns / 16 + 500)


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
