"""Predicts the CUDA kernel's time on an H100, well enough to rank the tiles of one shape."""

from typing import Any, NamedTuple

from llm_kernels._integers import ceil_div
from llm_kernels.fp8._configs import STEP, CudaConfig
from llm_kernels.fp8._problems import Gpu, Shape

# The paces overlap, but not perfectly: the slowest counts fully, and the others a little.
_OVERLAP = 4
_PACES = 6


class Work(NamedTuple):
    """Amounts for the busiest block, unless a comment says otherwise."""

    # Each of these could set the pace alone.
    products: float  # outputs times steps
    loaded_rows: float
    loaded_rows_of_w: float
    round_trips: float  # steps for each stage of the ring
    memory_bytes: float  # of the whole GPU
    cache_bytes: float  # of the whole GPU
    # These add to it.
    launches: float
    multicasts: float
    tall_products: float  # of tiles that leave room for few stages
    unhidden_promotions: float  # of precise sums, with no other warpgroup to multiply meanwhile
    outputs: float
    unswizzled_outputs: float
    outputs_of_one_warpgroup: float
    split_outputs: float
    # With turns, these stand for `outputs` and `unswizzled_outputs`.
    hidden_outputs: float
    hidden_unswizzled_outputs: float
    last_outputs: float


# Microseconds for one of each, from `scripts/trials/fp8_cost.py fit`. The last three were fitted
# on an H200, which has the same multiprocessors. Fitting them all there chooses no better.
RATES = Work(
    products=1.77e-05,
    loaded_rows=0.000758,
    loaded_rows_of_w=0.00113,
    round_trips=1.34,
    memory_bytes=3.17e-07,
    cache_bytes=6.65e-08,
    launches=1.75,
    multicasts=1.03,
    tall_products=5.93e-07,
    unhidden_promotions=5.1e-06,
    outputs=7.46e-05,
    unswizzled_outputs=2.48e-05,
    outputs_of_one_warpgroup=3.39e-05,
    split_outputs=0.000261,
    hidden_outputs=2.8e-05,
    hidden_unswizzled_outputs=6.29e-06,
    last_outputs=3.01e-05,
)


def work_of(shape: Shape, tile: CudaConfig, fast_accum: bool, gpu: Gpu) -> Work:
    (m, n, k), (down, across) = shape, tile.tiles(shape)
    waves = ceil_div(down * across, max(1, gpu.multiprocessors // tile.cluster))
    steps = waves * ceil_div(ceil_div(k, STEP), tile.cluster_k)
    area = tile.multiplied_rows * tile.width
    # Without a cluster, neighbouring blocks load the same rows of w at once, at half the cost.
    loads_of_w = down / 2 if tile.cluster == 1 and down > 1 else down
    is_alone, has_turns = tile.consumers == 1, tile.turns > 1
    unswizzled = waves * area * (tile.chunk not in (0, 32, 64))
    return Work(
        products=steps * area,
        loaded_rows=steps * (min(tile.block_m, m) + tile.block_n),
        loaded_rows_of_w=steps * tile.block_n,
        round_trips=steps / tile.stages,
        memory_bytes=k * (m + n),
        cache_bytes=k * (m * across + n * loads_of_w),
        launches=1,
        multicasts=tile.cluster > tile.cluster_k,
        tall_products=steps * area * (tile.block_m > 128),
        unhidden_promotions=steps * area * (is_alone and not fast_accum),
        outputs=waves * area * (not has_turns),
        unswizzled_outputs=unswizzled * (not has_turns),
        outputs_of_one_warpgroup=waves * area * is_alone,
        split_outputs=area * (tile.cluster_k > 1),
        hidden_outputs=waves * area * has_turns,
        hidden_unswizzled_outputs=unswizzled * has_turns,
        last_outputs=area * has_turns,
    )


def microseconds(work: Work, rates: Work = RATES) -> Any:
    """The amounts may be arrays, as they are while the rates are fitted."""
    times = [amount * rate for amount, rate in zip(work, rates, strict=True)]
    paced = sum(time**_OVERLAP for time in times[:_PACES]) ** (1 / _OVERLAP)
    return paced + sum(times[_PACES:])
