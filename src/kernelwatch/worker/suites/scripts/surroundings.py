"""Lets a function be called again from within its own `do_bench`, as if from outside."""

import ast
import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from kernelwatch.worker.suites.scripts.steps import Step

_DEVICES = ("cpu", "cuda")


def can_be_left(steps: Iterable[Step]) -> bool:
    """torch's blocks put back what they found. Any other may undo what the waiting call has set."""
    return all(_is_torchs(step, node) for step in steps for node in step.cleanups)


def _is_torchs(step: Step, node: ast.AST) -> bool:
    name = node.func if isinstance(node, ast.Call) else node
    value = step.value_of(name) if isinstance(name, ast.Name | ast.Attribute) else None
    return str(getattr(value, "__module__", "")).partition(".")[0] == "torch"


class Surroundings:
    """torch's modes when this is made, which is before the first call."""

    def __init__(self) -> None:
        torch: Any = sys.modules.get("torch")
        self._torch = torch
        if torch is not None:
            self._gradients = torch.is_grad_enabled()
            self._inference = torch.is_inference_mode_enabled()
            self._autocast = {device: torch.is_autocast_enabled(device) for device in _DEVICES}

    @contextlib.contextmanager
    def for_another_call(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if (torch := self._torch) is not None:
                stack.enter_context(torch.inference_mode(self._inference))
                stack.enter_context(torch.set_grad_enabled(self._gradients))
                for device, was_enabled in self._autocast.items():
                    is_enabled = torch.is_autocast_enabled(device)
                    stack.callback(torch.set_autocast_enabled, device, is_enabled)
                    torch.set_autocast_enabled(device, was_enabled)
            yield
