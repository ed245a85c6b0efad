"""The peak memory of one step on this rank."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._guards import active_fake_mode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_PLAIN = (Tensor, torch.nn.Parameter)


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """Above what was allocated before the step."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated() - before
    # The CPU's allocator keeps no statistics, and the profiler misses what gloo's threads free.
    tensors = _NewTensors()
    with tensors:
        step()
    return tensors.peak


class _NewTensors(TorchDispatchMode):
    """Adds up the results of operators that are alive together. It sees no scratch space."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = 0
        self._alive: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # DTensor works out shapes on fake tensors, which hold no memory.
        if active_fake_mode():
            return operator(*args, **(kwargs or {}))
        if any(each not in _PLAIN for each in types):
            # The subclass goes first, and comes back here with its local tensors.
            return NotImplemented
        result = operator(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        if new := {key: size for key, size in _storages(result).items() if key not in given}:
            self._alive = {key: size for key, size in self._alive.items() if not key.expired()}
            self._alive |= new
            self.peak = max(self.peak, sum(self._alive.values()))
        return result


def _storages(tree: Any) -> dict[StorageWeakRef, int]:
    tensors = [leaf for leaf in tree_leaves(tree) if type(leaf) in _PLAIN and leaf.is_cpu]
    return {StorageWeakRef(t.untyped_storage()): t.untyped_storage().nbytes() for t in tensors}
