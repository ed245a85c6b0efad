"""Fills the compilers' disk caches on many cores, so that the GPU never waits for one."""

import multiprocessing
import os
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor

import torch

from llm_kernels.fp8._configs import Config, CudaConfig
from llm_kernels.fp8._problems import Gemm, Gpu
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import candidates
from llm_kernels.fp8._tuner.trials import problem_for

Variant = tuple[Gemm, Config]


def variants(keys: Iterable[Key], gpu: Gpu, device: torch.device) -> list[Variant]:
    """One for each binary that the search needs."""
    return distinct(
        (problem_for(key, device), tile) for key in keys for tile in candidates.tiles(key, gpu)
    )


def distinct(wanted: Iterable[Variant]) -> list[Variant]:
    """Without those that differ only in what needs no compilation."""
    found: dict[Hashable, Variant] = {}
    for problem, tile in wanted:
        binary: Hashable = tile
        if isinstance(tile, CudaConfig):
            clusters = tile.cluster_m, tile.cluster_n, tile.cluster_k
            binary = tile.block_m, tile.block_n, tile.swap, tile.turns, clusters
        found[binary, problem.fast_accum, problem.shape.n % 8 == 0] = problem, tile
    return list(found.values())


def compile_all(wanted: list[Variant], jobs: int) -> Iterator[None]:
    """Yields as each is done."""
    if jobs == 1:
        yield from map(_compile, wanted)
        return
    # Not forked from this process, whose CUDA context a child could not use.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    pool = ProcessPoolExecutor(jobs, context, _inherit, (dict(os.environ),))
    try:
        yield from pool.map(_compile, wanted)
    finally:
        pool.shutdown(cancel_futures=True)


def _inherit(environ: dict[str, str]) -> None:
    """A fork server that was started earlier may name other cache folders."""
    os.environ.update(environ)


def _compile(variant: Variant) -> None:
    problem, config = variant
    if isinstance(config, CudaConfig):
        from llm_kernels.fp8 import _cuda_gemm

        _cuda_gemm.precompile(problem, config)
    else:
        from llm_kernels.fp8 import _triton_gemm

        _triton_gemm.precompile(problem, config)
