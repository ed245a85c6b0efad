"""Splits the classifier over the ranks with DTensor."""

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    parallelize_module,
)

from llm_kernels.parallel._model import Architecture, Classifier


def check_divisible(shape: Architecture, world_size: int) -> None:
    for name in ("heads", "intermediate", "vocabulary"):
        if (size := getattr(shape, name)) % world_size:
            raise ValueError(f"{world_size} ranks do not divide the model's {name}, {size}")


def shard(model: Classifier) -> None:
    """In place. Every rank must hold the same weights, and keeps its part of them."""
    check_divisible(model.shape, dist.get_world_size())
    # Left to itself, a mesh on a GPU would start NCCL even where the ranks use gloo.
    assert dist.group.WORLD is not None
    mesh = DeviceMesh.from_group(dist.group.WORLD, model.score.weight.device.type)
    # Replicated once per block, its input's gradient takes one all-reduce, not one per projection.
    replicated = PrepareModuleInput(input_layouts=Replicate(), desired_input_layouts=Replicate())
    plan: dict[str, ParallelStyle] = {
        "embedding": RowwiseParallel(input_layouts=Replicate()),
        "layers.*.attention": replicated,
        "layers.*.attention.[qkv]": ColwiseParallel(),
        "layers.*.attention.o": RowwiseParallel(),
        "layers.*.feed_forward": replicated,
        "layers.*.feed_forward.gate": ColwiseParallel(),
        "layers.*.feed_forward.up": ColwiseParallel(),
        "layers.*.feed_forward.down": RowwiseParallel(),
    }
    parallelize_module(model, mesh, plan, src_data_rank=None)
    # DTensor would leave each rank the gradient of the whole vocabulary.
    model.embedding.weight.register_hook(lambda whole: whole.redistribute(placements=[Shard(0)]))
