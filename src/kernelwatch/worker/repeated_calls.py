"""Calls one case again and again, each time on the inputs that `setup` made."""

from collections.abc import Callable
from typing import Any

from kernelwatch.worker import accelerators
from kernelwatch.worker.arrays import mutated_arrays
from kernelwatch.worker.suites.instance import Instance, InstanceFactory, Result, one_at_a_time


def is_a_fault_of_the_gpu(error: Exception) -> bool:
    """It goes by the error's name, since torch may be absent."""
    return type(error).__name__ in ("OutOfMemoryError", "AcceleratorError")


class RepeatedCalls:
    def __init__(self, make: InstanceFactory) -> None:
        self._make, self._wait = one_at_a_time(make), accelerators.gpu_wait()
        self.instance = self._make()
        self._restore = _restorer(self.instance)
        # A call may read its inputs on another stream than the one that wrote them.
        self._wait()

    @property
    def can_follow(self) -> bool:
        """Says whether one call may follow another with nothing restored in between."""
        return self._restore is not None and not mutated_arrays(self.instance)

    def restore(self) -> None:
        """This is enough for a call that keeps to the current stream."""
        if self._restore is None:
            self.instance = self._make()
        else:
            self._restore()

    def ready(self) -> Instance:
        """Returns the instance with its inputs restored, once the GPU is idle."""
        self._wait()
        self.restore()
        self._wait()
        return self.instance

    def second_call(self, watch: Callable[[Callable[[], Any]], Result]) -> Result | None:
        """Returns None if an instance allows only one call. Each later call then gets its own."""
        call = self.ready().call
        try:
            return watch(call)
        except Exception as error:
            if is_a_fault_of_the_gpu(error):
                raise
            # Legal in asv, which runs `setup` before every call.
            self._restore = None
            return None


def _restorer(instance: Instance) -> Callable[[], None] | None:
    """Returns None if only another `setup` gives the inputs back."""
    if not mutated_arrays(instance):
        return lambda: None
    if accelerators.torch_build() != "cuda":
        return None
    from kernelwatch.worker.cuda.rotation import Rotation

    rotation = Rotation()
    rotation.add(instance)
    return rotation.restore
