"""The tensors of `torch.distributed`, which wrap the memory that a kernel has to read."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_dtensor(value: object) -> bool:
    # By its attribute, since importing the class takes half a second.
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def refuse_dtensor(name: str, value: object) -> None:
    if is_dtensor(value):
        raise TypeError(
            f"{name} is a DTensor, but this function needs plain tensors. Use a parameter of FSDP "
            "inside its module's forward, and gather what tensor parallelism has split"
        )


def arrived(tensor: Tensor) -> Tensor:
    """The plain tensor behind a collective's pending result, such as a parallel layer returns."""
    if type(tensor) is Tensor or torch.compiler.is_compiling():
        return tensor
    collectives = sys.modules.get("torch.distributed._functional_collectives")
    if collectives and isinstance(tensor, collectives.AsyncCollectiveTensor):
        return collectives.wait_tensor(tensor)  # type: ignore[no-any-return]
    return tensor


def on_local_rows(function: Callable[[Tensor, Tensor], Tensor], x: Any, weight: Any) -> Tensor:
    """Runs a function that maps each row of `x` to a new one, on this rank's rows of a DTensor."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    if not (is_dtensor(x) and is_dtensor(weight)) or x.device_mesh != weight.device_mesh:
        raise TypeError("if x or weight is a DTensor, both must be, and on the same mesh")
    mesh = x.device_mesh
    # Parts of a row and terms of a sum are brought together first.
    splits = [type(each) is Shard and each.dim < x.dim() - 1 for each in x.placements]
    placements = [each if s else Replicate() for each, s in zip(x.placements, splits, strict=True)]
    rows = x.redistribute(placements=placements).to_local()
    whole = weight.redistribute(placements=[Replicate()] * mesh.ndim)
    # Where the ranks have different rows, each has one term of the weight's gradient.
    local = whole.to_local(grad_placements=[Partial() if s else Replicate() for s in splits])
    strides = torch.empty(x.shape, device="meta").stride()
    return DTensor.from_local(
        function(rows, local), mesh, placements, shape=x.shape, stride=strides
    )
