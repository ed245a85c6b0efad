"""Leaves the cache as a model does before a call: with its activations, but not its weights."""

import re
import sys
from typing import Any

from kernelwatch.worker.arrays import arrays_in, library_of
from kernelwatch.worker.suites.instance import Instance

# Only its name tells that a plain tensor outlasts a step.
_LASTING = re.compile(r"(?i)weight|cache|bias|^wq?(_|$)")


def activations_of(instance: Instance) -> list[Any]:
    """Lists the tensors that `setup` made, but for parameters and those within modules."""
    torch: Any = sys.modules.get("torch")
    return [
        array
        for name, value in instance.members()
        if not (name.startswith("__") or _LASTING.search(name))
        for _, array in arrays_in(value, name, enters_objects=False)
        if library_of(array) == "torch" and not isinstance(array, torch.nn.Parameter)
        if array.layout == torch.strided
    ]


def rewrite_activations(instance: Instance) -> None:
    """Their values stay. The small ones come last, so that the large ones do not evict them."""
    for tensor in sorted(activations_of(instance), key=lambda each: -each.nbytes):
        if tensor.is_cuda:
            memory = tensor.new_empty(0, dtype=sys.modules["torch"].uint8)
            memory.set_(tensor.untyped_storage()).bitwise_or_(0)
