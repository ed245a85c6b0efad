"""Makes the libraries' random numbers the same in every process, for a while."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Afterwards the generators go on as before, so the timed calls get data of their own."""
    with contextlib.ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if sys.modules.get("numpy"):
            import numpy as np

            stack.callback(np.random.set_state, np.random.get_state())
            np.random.seed(seed)
            # A generator that is given no seed asks this for one.
            replace(np.random.bit_generator, "randbits", random.Random(seed).getrandbits)
        if hasattr(torch := sys.modules.get("torch"), "default_generator"):
            assert torch is not None
            generators = [torch.default_generator, *torch.cuda.default_generators]
            for generator in generators:
                stack.callback(_set_state, generator, generator.get_state())
                generator.manual_seed(seed)
        if cupy := sys.modules.get("cupy.random._generator"):
            # It makes a generator when one is first needed, which is slow.
            replace(cupy, "_random_states", {})
            replace(cupy, "os", _WithSeed(seed))
        yield


def _set_state(generator: Any, state: Any) -> None:
    # After a fault of the GPU this fails too, and would hide the benchmark's own traceback.
    with contextlib.suppress(RuntimeError):
        generator.set_state(state)


class _WithSeed:
    """Stands in for the module `os`, in which CuPy looks for its seed."""

    def __init__(self, seed: int) -> None:
        self._seed = str(seed)

    def getenv(self, name: str, default: Any = None) -> Any:
        return self._seed if name == "CUPY_SEED" else os.getenv(name, default)

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)
