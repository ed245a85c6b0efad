"""Configurations for the shapes and GPUs that no table lists."""

from collections.abc import Iterator
from dataclasses import replace

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import STEP, Config, CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gpu, Shape

MOST_DECODE_ROWS = 128


def choose(shape: Shape, fast_accum: bool, backend: str, gpu: Gpu) -> tuple[Config, str]:
    """A configuration, and the rule that gave it."""
    if backend == "triton":
        return _triton(shape, fast_accum, gpu)
    block_m = min(shape.bucket().m, MOST_DECODE_ROWS)
    narrow = CudaConfig(block_m, 64, swap=block_m < 64, evict_first=shape.m <= block_m)
    tiles = ceil_div(shape.m, block_m) * ceil_div(shape.n, 64)
    split = _most_parts(tiles, shape.k, gpu)
    # Adding up a tall tile's sums costs more than two blocks gain.
    if split >= (3 if block_m == MOST_DECODE_ROWS else 2):
        config = replace(narrow, cluster_k=split).with_stages(8)
        return config, "it has too few tiles to fill the GPU, so K is split"
    if shape.m <= MOST_DECODE_ROWS:
        return _spread(shape, narrow, gpu), "M is at most 128, so w is spread evenly over the GPU"
    config = wide_tiles(shape, fast_accum, gpu)[0]
    return config, "M is over 128, so it gets the tile whose waves take the least time"


def most_clustered_blocks(gpu: Gpu) -> int:
    """That surely run at once in clusters of 3, 4 or 8, one block to a multiprocessor.

    A cluster stays within a group of multiprocessors, and their sizes differ from card to card.
    """
    return gpu.multiprocessors * 7 // 8


def _most_parts(tiles: int, k: int, gpu: Gpu) -> int:
    for parts in (8, 4, 3, 2):
        room = most_clustered_blocks(gpu) if parts > 2 else gpu.multiprocessors
        if tiles * parts <= room and k >= 4 * STEP * parts:
            return parts
    return 1


def _spread(shape: Shape, tile: CudaConfig, gpu: Gpu) -> CudaConfig:
    waves = ceil_div(shape.n, 128 * gpu.multiprocessors)
    block_n = max(32, 8 * ceil_div(shape.n, 8 * waves * gpu.multiprocessors))
    return replace(tile, block_n=block_n).with_stages(8)


def wide_tiles(shape: Shape, fast_accum: bool, gpu: Gpu) -> list[CudaConfig]:
    """Tiles with x as the A operand, the most promising first."""
    usable = (tile for tile in _wide_tiles(shape) if tile.obstacle(fast_accum) is None)
    return sorted(usable, key=lambda tile: _cycles(shape, tile, gpu))


def _wide_tiles(shape: Shape) -> Iterator[CudaConfig]:
    for block_m, widest in ((128, 256), (256, 192), (64, 256)):
        for block_n in range(widest, 31, -16):
            tile = CudaConfig(block_m, block_n).with_stages(6)
            yield from (replace(tile, cluster_m=2), replace(tile, cluster_n=2))


def _cycles(shape: Shape, tile: CudaConfig, gpu: Gpu) -> float:
    """A rough count. In each step, the tensor cores or the loads from L2 set the pace."""
    rows, columns = tile.block_m, tile.block_n
    down, across = tile.tiles(shape)
    waves = ceil_div(down * across, max(1, gpu.multiprocessors // tile.cluster))
    multiplying = rows * columns / 32
    loading = 2.5 * (rows / tile.cluster_n + columns / tile.cluster_m)
    step = max(multiplying, loading) + min(multiplying, loading) / 8
    return waves * (ceil_div(shape.k, STEP) * step + rows * columns / 16)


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
