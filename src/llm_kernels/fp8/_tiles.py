"""The CUDA kernel's tiles that spread a shape evenly over a GPU."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import MOST_GROUP, STEP, CudaConfig
from llm_kernels.fp8._problems import Gpu, Shape

_WANTED_STAGES = 8
_FEWEST_STAGES = 3
_FEWEST_STEPS_OF_A_PART = 4
_NARROWEST = 16
# A tile with more sums than this for each thread spills, and takes four times as long.
_MOST_SUMS_WITHOUT_SPILLS = 192
_LONG_ROW = 3072
# On an H200, the hints cost up to 3% once x or w is larger than these.
_FAST_MEMORY = 4e12
_SHORT_X, _SMALL_W, _MEDIUM_W = 32, 2e7, 7e7
_CACHED_BYTES_OF_X = 14 * 2**20
_FEWEST_ROWS_OF_A_GROUP = 1536
MOST_DECODE_ROWS = 128


def most_clustered_blocks(gpu: Gpu) -> int:
    """That surely run at once in clusters of 3, 4 or 8, one block to a multiprocessor.

    A cluster stays within a group of multiprocessors, and their sizes differ from card to card.
    """
    return gpu.multiprocessors * 7 // 8


def even_tiles(shape: Shape, fast_accum: bool, gpu: Gpu) -> list[CudaConfig]:
    """For each height and kind of cluster, the widths whose last wave is nearly full."""
    found = (
        _with_hints(shape, replace(layout, block_n=width).with_stages(_WANTED_STAGES), gpu)
        for layout in _layouts(shape, fast_accum)
        for width in _widths(shape, layout, fast_accum, gpu)
    )
    return [t for t in dict.fromkeys(found) if t.sum_registers(True) <= _MOST_SUMS_WITHOUT_SPILLS]


def _layouts(shape: Shape, fast_accum: bool) -> Iterator[CudaConfig]:
    """Configurations that lack only their width. The others that were timed gain under 2%."""
    m = shape.m
    if m <= 32:
        heights = [shape.bucket().m]
    else:
        heights = [64] * (m <= 1024) + [128] * (m > 64) + [256] * (m > 128)
    for height in heights:
        tile, rows = CudaConfig(height, _NARROWEST, swap=height < 64), ceil_div(m, height)
        yield tile
        if (height >= 32 and rows == 1) or (height == 256 and m > 1024):
            yield replace(tile, cluster_n=2)
        # With an odd number of rows of tiles, a block of the last pair has nothing to do.
        if rows % 2 == 0 or rows > 8:
            yield replace(tile, cluster_m=2)
        for parts in (2, 3, 4, 8) if min(m, 128) <= height <= 128 else ():
            if shape.k >= _FEWEST_STEPS_OF_A_PART * STEP * parts:
                yield replace(tile, cluster_k=parts)
    # Precise sums keep both warpgroups busy as it is.
    for height in (128, 192) if fast_accum and m > MOST_DECODE_ROWS else ():
        tile, rows = CudaConfig(height, _NARROWEST, turns=2), ceil_div(m, height)
        yield from (tile, replace(tile, cluster_n=2))
        if rows % 2 == 0 or rows > 8:
            yield replace(tile, cluster_m=2)


def _with_hints(shape: Shape, tile: CudaConfig, gpu: Gpu) -> CudaConfig:
    """On how to read w, which for a short x is nearly all of the traffic."""
    if shape.m > MOST_DECODE_ROWS:
        return replace(tile, group=_group(shape, tile))
    if gpu.bandwidth >= _FAST_MEMORY:
        is_short, size = shape.m <= _SHORT_X, shape.n * shape.k
        evict_first, stagger = (is_short and size < most for most in (_SMALL_W, _MEDIUM_W))
        return replace(tile, evict_first=evict_first, stagger=stagger)
    # Staggered tiles that share rows of w would each read them from memory.
    reads_once = tile.tiles(shape)[0] == 1 and tile.cluster_k == 1
    # At a height of 32, these were measured to cost as much as they gain elsewhere.
    if reads_once and shape.k >= _LONG_ROW and tile.block_m != 32:
        return replace(tile, evict_first=shape.m <= 16, fetch=256, stagger=True)
    return replace(tile, evict_first=shape.m <= tile.block_m)


def _group(shape: Shape, tile: CudaConfig) -> int:
    """Each group reads all of w. So they are few and even, with rows of x that stay in L2."""
    height, down = tile.block_m * tile.cluster_m, tile.tiles(shape)[0]
    most = max(_CACHED_BYTES_OF_X // shape.k, _FEWEST_ROWS_OF_A_GROUP) // height
    return ceil_div(down, ceil_div(down, min(most, MOST_GROUP)))


@functools.cache
def _usable_widths(layout: CudaConfig, unit: int, fast_accum: bool) -> list[int]:
    widths = range(_NARROWEST, (128 if layout.swap else 256) + 1, unit)
    return [
        tile.block_n
        for tile in (replace(layout, block_n=width) for width in widths)
        if tile.most_stages() >= _FEWEST_STAGES and tile.obstacle(fast_accum) is None
    ]


def _widths(shape: Shape, layout: CudaConfig, fast_accum: bool, gpu: Gpu) -> list[int]:
    unit = 8 if shape.m <= MOST_DECODE_ROWS and layout.cluster_m == 1 else 16
    usable = _usable_widths(layout, unit, fast_accum)
    room = most_clustered_blocks(gpu) if layout.cluster > 2 else gpu.multiprocessors
    rows = layout.tiles(shape)[0]

    def waves(width: int) -> int:
        clusters = rows * ceil_div(shape.n, width * layout.cluster_n)
        return ceil_div(clusters, max(1, room // layout.cluster))

    narrowest = {count: next(widths) for count, widths in itertools.groupby(usable, waves)}
    if layout.cluster_k > 1:
        # Blocks that split K serve one tile each, so they must all run at once.
        chosen = [narrowest[1]] if 1 in narrowest else []
    elif layout.turns > 1:
        # Only the last tile's end shows, but narrow tiles wait for their operands.
        several = [width for count, width in narrowest.items() if count > 1 and width >= 96]
        chosen = sorted(several, key=lambda width: waves(width) * (width + 8))[:2]
    else:
        # A tile's start and end cost about as much as 24 more columns.
        chosen = sorted(narrowest.values(), key=lambda width: waves(width) * (width + 24))[:2]
    # Whole slabs of w, or whole boxes of the output, may repay a few idle multiprocessors.
    rounder = [32 * ceil_div(width, 32) for width in chosen[:1]]
    return [width for width in chosen + rounder if width in usable]
