"""Tensor-parallel training of a Llama-style sequence classifier."""

import torch
import torch.distributed as dist

from .._common import FULL_SWEEP, device, require_gpu
from . import _training_oracle as oracle
from ._ranks import WORLD_SIZES, require_company_or_gpu

_BATCH = 4
_MOST_CPU_ELEMENTS = 1024 * 128
_N_CTX = [256, 512, 1024, 2048, 4096]
_PROVIDERS = ["original", "tp+norm+flash"]
_FULL_PROVIDERS = ["original", "tp", "norm", "flash", "tp+norm", "tp+norm+flash"]


class _Training:
    param_names = ["world_size", "n_ctx", "provider"]
    # A step replaces the gradients, so the last timed one is checked as well.
    mutates = ()

    def prepare(self, shape: oracle.Shape, world_size: int, n_ctx: int, provider: str) -> None:
        require_company_or_gpu(world_size)
        if n_ctx * shape.hidden > _MOST_CPU_ELEMENTS:
            require_gpu("a shape this large")
        if shape.heads % world_size:
            raise NotImplementedError(f"{world_size} ranks cannot share {shape.heads} heads")
        from llm_kernels.parallel._model import Architecture, Classifier, training_step
        from llm_kernels.parallel._sharding import shard

        dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
        self.problem = oracle.Problem(shape, _BATCH, n_ctx, dtype, device())
        on = provider.split("+")
        with torch.device("meta"):
            self.model = Classifier(
                Architecture(**shape._asdict()),
                fused_norm="norm" in on,
                flash_attention="flash" in on,
            )
        self.model.load_state_dict(oracle.weights(self.problem), assign=True)
        self.is_sharded = "tp" in on
        if self.is_sharded:
            shard(self.model)
        self.ids, self.step = oracle.token_ids(self.problem), training_step
        self.tokens_per_step = _BATCH * n_ctx

    def time_full(self, *params: object) -> None:
        self.logits = self.step(self.model, self.ids)

    def check(self) -> None:
        gradients = {name: weight.grad for name, weight in self.model.named_parameters()}
        part = (dist.get_rank(), dist.get_world_size()) if self.is_sharded else (0, 1)
        oracle.check(self.logits, gradients, self.problem, *part)


class SmallModel(_Training):
    """Forward and backward of 4 layers, hidden 128, intermediate 256, 4 heads, 16 labels.

    Batch 4, in bf16 on a GPU and fp32 on a CPU.

    world_size: the number of ranks. Without tp, each runs the whole model on the same batch.
    n_ctx: the tokens in each of the batch's 4 sequences.
    provider: what is on: tp is tensor parallelism, norm the fused norm, flash is flash attention.
    """

    params = [
        WORLD_SIZES,
        _N_CTX if FULL_SWEEP else [256, 4096],
        _FULL_PROVIDERS if FULL_SWEEP else _PROVIDERS,
    ]

    def setup(self, world_size: int, n_ctx: int, provider: str) -> None:
        self.prepare(oracle.Shape(128, 256, 4), world_size, n_ctx, provider)


class WideModel(_Training):
    """Forward and backward of 4 layers, hidden 4096, intermediate 11008, 32 heads, 16 labels.

    Batch 4, in bf16.

    world_size: the number of ranks. Without tp, each runs the whole model on the same batch.
    n_ctx: the tokens in each of the batch's 4 sequences.
    provider: what is on: tp is tensor parallelism, norm the fused norm, flash is flash attention.
    """

    params = [
        WORLD_SIZES,
        _N_CTX if FULL_SWEEP else [512],
        _FULL_PROVIDERS if FULL_SWEEP else _PROVIDERS,
    ]

    def setup(self, world_size: int, n_ctx: int, provider: str) -> None:
        self.prepare(oracle.Shape(4096, 11008, 32), world_size, n_ctx, provider)
