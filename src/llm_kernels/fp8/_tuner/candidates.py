"""The configurations that are worth timing for a shape."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from llm_kernels._integers import ceil_div
from llm_kernels.fp8 import _rules
from llm_kernels.fp8._configs import HALF_SHARED_BYTES, STEP, Config, CudaConfig, TritonConfig
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tiles import MOST_DECODE_ROWS, most_clustered_blocks

_MODELLED_TILES = 12
_MOST_NARROW_ROWS = 512
_TRITON_RING_BYTES = 200 * 1024

Knob = Callable[[Config], Iterable[Config]]


def tiles(key: Key, gpu: Gpu) -> list[Config]:
    """Each needs a compilation. The rules' choice is first, so tuning never does worse."""
    found = [_rules.choose(key.shape, key.fast_accum, key.backend, gpu)[0]]
    if key.backend == "triton":
        found += _triton_tiles(key.shape, gpu)
    else:
        if key.shape.m <= _MOST_NARROW_ROWS:
            found += _narrow_tiles(key.shape, gpu)
        found += _rules.ranked_tiles(key.shape, key.fast_accum, gpu)[:_MODELLED_TILES]
    return usable(found, key, gpu)


def knobs(key: Key) -> list[Knob]:
    """Each varies one setting that needs no compilation."""
    is_tall = key.shape.m > MOST_DECODE_ROWS
    if key.backend == "triton":
        return [_setting("group", 4, 8, 16)] if is_tall else []
    if is_tall:
        return [
            _setting("group", 4, 8, 16, 32),
            _setting("stagger", False, True),
            _setting("evict_first", False, True),
        ]
    return [
        _setting("evict_first", False, True),
        _setting("stagger", False, True),
        _setting("fetch", 128, 256),
        _stages,
        _setting("burst", 1, 2, 4),
    ]


def usable(configs: Iterable[Config], key: Key, gpu: Gpu) -> list[Config]:
    valid = (each for each in dict.fromkeys(configs) if each.obstacle(key.fast_accum) is None)
    return [each for each in valid if _suits_every_card(each, key.shape, gpu)]


def _suits_every_card(config: Config, shape: Shape, gpu: Gpu) -> bool:
    """A table serves all cards of a model, so no entry may rely on how this one is laid out."""
    if not isinstance(config, CudaConfig) or config.cluster <= 2:
        return True
    blocks = config.cluster * math.prod(config.tiles(shape))
    resident = 2 if config.cluster_k > 1 and config.shared_bytes() <= HALF_SHARED_BYTES else 1
    return blocks <= resident * most_clustered_blocks(gpu)


def _narrow_tiles(shape: Shape, gpu: Gpu) -> Iterator[CudaConfig]:
    """Tiles that give most multiprocessors an equal share of w."""
    for block_m in (shape.m, shape.m // 2, shape.m // 4):
        if block_m > 128 or block_m & (block_m - 1) or (block_m < shape.m and block_m < 32):
            continue
        tiles_m = shape.m // block_m
        for split in (1, 2, 3, 4, 8):
            if split > 1 and shape.k < 4 * STEP * split:
                continue
            for block_n in _even_widths(shape.n, tiles_m * split, gpu):
                # More traffic in x than this is never repaid.
                if tiles_m > 1 and shape.m <= 128 and block_n > 128:
                    continue
                tile = CudaConfig(block_m, block_n, True, cluster_k=split, evict_first=tiles_m == 1)
                # A tall x is the better A operand: its results leave in whole rows.
                for swap in (True, False) if block_m <= 64 else (False,):
                    oriented = replace(tile, swap=swap)
                    yield oriented.with_stages(8)
                    if split == 1 and block_m >= 32:
                        yield replace(oriented, cluster_n=2).with_stages(8)
                    if split == 1 and block_m == 128:
                        yield replace(oriented, cluster_n=4).with_stages(8)
                    if split == 1 and tiles_m > 1:
                        yield replace(oriented, cluster_m=2).with_stages(8)


def _even_widths(n: int, blocks_per_tile: int, gpu: Gpu) -> list[int]:
    tiles_n = max(1, gpu.multiprocessors // blocks_per_tile)
    waves = ceil_div(n, 256 * tiles_n)
    if waves > 1 and blocks_per_tile > 1:
        return []
    narrowest = 8 * ceil_div(n, 8 * tiles_n * waves)
    widths = {unit * ceil_div(narrowest, unit) for unit in (8, 16, 64, 128)}
    if blocks_per_tile == 1 and narrowest > 64:
        # In twice as many waves.
        widths.add(8 * ceil_div(narrowest, 16))
    return [width for width in sorted(widths) if width <= 2 * narrowest]


def _triton_tiles(shape: Shape, gpu: Gpu) -> Iterator[TritonConfig]:
    if shape.m > MOST_DECODE_ROWS:
        yield TritonConfig(128, 256, warps=8, stages=4)
        yield TritonConfig(256, 128, warps=8, stages=4)
        yield TritonConfig(128, 128, warps=8, stages=5)
        yield TritonConfig(128, 128, warps=4, stages=3)
        yield TritonConfig(64, 128, warps=4, stages=4)
        return
    for block_m in sorted({max(16, shape.m), max(16, shape.m // 2)}):
        for block_n, block_k in ((64, 256), (64, 128), (128, 128)):
            most_stages = _TRITON_RING_BYTES // ((block_m + block_n) * block_k)
            tile = TritonConfig(block_m, block_n, block_k, swap=block_m <= 64)
            tile = replace(tile, warps=8 if block_n == 128 else 4)
            blocks = ceil_div(shape.m, block_m) * ceil_div(shape.n, block_n)
            for split, stages in itertools.product((1, 2, 4, 6, 8), (6, 10)):
                if split == 1 or blocks * split <= 2 * gpu.multiprocessors:
                    yield replace(tile, split_k=split, stages=min(stages, most_stages))


def _setting(name: str, *values: Any) -> Knob:
    return lambda config: (replace(config, **{name: value}) for value in values)


def _stages(config: Config) -> Iterator[Config]:
    assert isinstance(config, CudaConfig)
    return (config.with_stages(stages) for stages in (4, 6, 8, 12, 16))
