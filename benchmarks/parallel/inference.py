"""Distributed inference: layers of computation and a collective."""

import itertools
from collections.abc import Callable

import torch.distributed as dist
from torch import Tensor

from .._common import FULL_SWEEP, device, require_gpu
from . import _inference_oracle as oracle
from ._ranks import WORLD_SIZES, require_company_or_gpu

_SIZES = ["64x1024x1024x1", "128x128x80x50", "1024x128x128x50"]
_EVERY_LAYER = [
    " ".join(parts)
    for parts in itertools.product(
        ("matmul", "addmm", "mul"),
        ("all_reduce", "all_gather", "all_to_all"),
        ("relu", "sigmoid", "tanh"),
    )
]
_MOST_CPU_PRODUCTS = 10**8
# Not 1, so that the check notices a factor that is left out.
_ALPHA, _BETA = 0.75, 0.5


class _Inference:
    # No input is overwritten, so the last timed step's outputs are checked as well.
    mutates = ()

    def sizes(self, world_size: int, size: str, provider: str) -> oracle.Size:
        require_company_or_gpu(world_size)
        sizes = oracle.Size(*map(int, size.split("x")))
        if provider == "graph":
            require_gpu("a CUDA graph")
        if sizes.batch * sizes.input * sizes.hidden * sizes.layers > _MOST_CPU_PRODUCTS:
            require_gpu("a shape this large")
        return sizes

    def use(self, step: Callable[[], list[Tensor]], provider: str) -> None:
        from llm_kernels.parallel._graph import GraphedStep

        self.step = GraphedStep(step) if provider == "graph" else step

    def time_forward(self, *params: object) -> None:
        self.outputs = self.step()


class CollectiveLayers(_Inference):
    """Layers of a computation, a collective and an activation.

    In fp16 on a GPU and fp32 on a CPU.

    world_size: the number of ranks.
    layer: the computation, the collective and the activation.
    size: batch x input x hidden x layers, on each rank.
    provider: eager launches, or the whole step as one CUDA graph.
    """

    param_names = ["world_size", "layer", "size", "provider"]
    params = [
        WORLD_SIZES,
        _EVERY_LAYER if FULL_SWEEP else ["matmul all_reduce relu"],
        _SIZES if FULL_SWEEP else ["128x128x80x50"],
        ["eager", "graph"],
    ]

    def setup(self, world_size: int, layer: str, size: str, provider: str) -> None:
        self.size, self.layer = self.sizes(world_size, size, provider), layer.split()
        from llm_kernels.parallel._inference import collective_step

        inputs = oracle.collective_inputs(self.size, self.layer[0], dist.get_rank(), device())
        self.use(collective_step(*inputs, *self.layer), provider)

    def check(self) -> None:
        ranks = dist.get_rank(), dist.get_world_size()
        exact = oracle.collective_outputs(self.size, *self.layer, *ranks, device())
        oracle.check(self.outputs, exact, dist.get_world_size())


class GemmPairs(_Inference):
    """Layers of D = 0.75 B A + 0.5 C, G = 0.75 E D + 0.5 F and an all-reduce of G.

    In fp16 on a GPU and fp32 on a CPU.

    world_size: the number of ranks.
    size: batch x input x hidden x layers, on each rank.
    provider: eager launches, or the whole step as one CUDA graph.
    """

    param_names = ["world_size", "size", "provider"]
    params = [WORLD_SIZES, _SIZES, ["eager", "graph"]]

    def setup(self, world_size: int, size: str, provider: str) -> None:
        self.size = self.sizes(world_size, size, provider)
        from llm_kernels.parallel._inference import gemm_pair_step

        inputs = oracle.gemm_pair_inputs(self.size, dist.get_rank(), device())
        self.use(gemm_pair_step(*inputs, _ALPHA, _BETA), provider)

    def check(self) -> None:
        exact = oracle.gemm_pair_outputs(self.size, _ALPHA, _BETA, dist.get_world_size(), device())
        oracle.check(self.outputs, exact, dist.get_world_size())
