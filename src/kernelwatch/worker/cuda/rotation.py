"""Several instances of one case, so that every timed call meets inputs that are not in L2."""

import functools
import math
from collections.abc import Sequence

import torch

from kernelwatch.worker.arrays import as_tensor, mutated_arrays
from kernelwatch.worker.suites.instance import Instance

MOST_INSTANCES = 256
# Each launch costs the host time to make, capture and instantiate, and more add no precision.
_MOST_LAUNCHES = 1024
# Far more than evicting L2 takes: a replay of about half a millisecond hides its own start-up.
_TARGET_L2_MULTIPLE = 32
_LONGEST_REPLAY_SECONDS = 0.008
_LONGEST_SETUP_SECONDS = 2.0


@functools.cache
def l2_bytes() -> int:
    return int(torch.cuda.get_device_properties().L2_cache_size)


@functools.cache
def memory_bytes() -> int:
    return int(torch.cuda.get_device_properties().total_memory)


def instances_wanted(
    touched_bytes: float, held_bytes: int, launches: int, call_seconds: float, setup_seconds: float
) -> int:
    """The number follows from sizes where it can, so that all processes and commits agree."""
    by_size = math.ceil(_TARGET_L2_MULTIPLE * l2_bytes() / max(touched_bytes, 1))
    by_memory = memory_bytes() / 4 / max(held_bytes, 1)
    by_time = min(_LONGEST_REPLAY_SECONDS / call_seconds, _LONGEST_SETUP_SECONDS / setup_seconds)
    # A power of two, so that noise in the two times seldom changes it.
    by_time = 2 ** math.floor(math.log2(by_time))
    by_launches = _MOST_LAUNCHES / launches
    return max(1, int(min(MOST_INSTANCES, by_size, by_memory, by_time, by_launches)))


class Rotation:
    """Instances in calling order, with copies of the tensors that a call overwrites."""

    def __init__(self) -> None:
        self.instances: list[Instance] = []
        self._mutated: list[torch.Tensor] = []
        self._originals: list[torch.Tensor] = []

    def add(self, instance: Instance) -> None:
        """The instance must not have been called yet."""
        self.instances.append(instance)
        for tensor in mutated_tensors(instance):
            self._mutated.append(tensor.detach())
            self._originals.append(tensor.detach().clone())

    @property
    def mutates(self) -> bool:
        return bool(self._mutated)

    def restore(self) -> None:
        if self._mutated:
            torch._foreach_copy_(self._mutated, self._originals)

    def shares_what_it_overwrites(self) -> bool:
        """Ask this as instances are added: the second one tells."""
        addresses = [each.data_ptr() for each in self._mutated if each.numel()]
        half = len(addresses) // 2
        return len(self.instances) == 2 and not set(addresses[:half]).isdisjoint(addresses[half:])

    def shares_inputs(self) -> bool:
        """Says whether two instances hold the same GPU tensor, which then stays in the cache."""
        first, last = (_addresses(self.instances[index]) for index in (0, -1))
        return len(self.instances) > 1 and not first.isdisjoint(last)


def mutated_tensors(instance: Instance) -> Sequence[torch.Tensor]:
    return [as_tensor(array) for array in mutated_arrays(instance)]


def gpu_tensors(instance: Instance) -> list[torch.Tensor]:
    return [
        m for _, m in instance.members() if isinstance(m, torch.Tensor) and m.is_cuda and m.numel()
    ]


def _addresses(instance: Instance) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in gpu_tensors(instance)}
