"""Lets a function be called again from within its own `do_bench`, as if from outside."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

from kernelwatch.worker.package_settings import put_back, switches
from kernelwatch.worker.process_state import torch_settings

_DEVICES = ("cpu", "cuda")


class Surroundings:
    """torch's modes when this is made, which is before the first call."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = {*packages, "__main__"}
        # Each call resets the same ones, and a search of a large package is slow.
        self._reset: list[tuple[Any, str, object]] | None = None
        torch: Any = sys.modules.get("torch")
        self._torch = torch
        if torch is not None:
            self._gradients = torch.is_grad_enabled()
            self._inference = torch.is_inference_mode_enabled()
            self._autocast = {device: torch.is_autocast_enabled(device) for device in _DEVICES}

    @contextlib.contextmanager
    def for_another_call(self) -> Iterator[None]:
        """Afterwards things are again as the first call has set them, or this raises."""
        environ, settings = dict(os.environ), torch_settings()
        watched = list(switches(self._packages)) if self._reset is None else self._reset
        with contextlib.ExitStack() as stack:
            if (torch := self._torch) is not None:
                stack.enter_context(torch.inference_mode(self._inference))
                stack.enter_context(torch.set_grad_enabled(self._gradients))
                for device, was_enabled in self._autocast.items():
                    is_enabled = torch.is_autocast_enabled(device)
                    stack.callback(torch.set_autocast_enabled, device, is_enabled)
                    torch.set_autocast_enabled(device, was_enabled)
            yield
        self._reset = [each for each in watched if put_back(*each)]
        for name in os.environ.keys() - environ.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in environ.items() if os.environ.get(k) != v})
        if settings != torch_settings():
            raise RuntimeError(
                "a block around do_bench resets one of torch's settings, and must put back the "
                "value that it found instead"
            )
