"""Lets the FP8 projections of one decoder layer share a quantised activation.

Nothing on a tensor says whether it has changed: version counters miss `.data` and raw kernels,
inference tensors have none, and a CUDA graph would not ask again. So a copy lasts only for one call
of a layer, and is made only if that call runs no code that could write to the activation.
"""

import dis
import inspect
import threading
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from llm_kernels._own_forward import OwnForward

_KNOWN_CODE = (
    *("transformers.", "liger_kernel.", "llm_kernels.", "torch.nn.modules."),
    # With this, transformers wraps the `forward` of its attention.
    "kernels._internals.layer.",
)


class _Call:
    """The activation that was quantised last, then its FP8 rows and their scales."""

    def __init__(self) -> None:
        self.last: tuple[Tensor, Tensor, Tensor] | None = None


_thread = threading.local()


def is_sharing() -> bool:
    return getattr(_thread, "call", None) is not None


def share(x: Tensor, xq: Tensor, scale: Tensor) -> None:
    if is_sharing():
        _thread.call.last = x, xq, scale


def shared(x: Tensor) -> tuple[Tensor, Tensor] | None:
    last = _thread.call.last if is_sharing() else None
    return last[1:] if last is not None and last[0] is x else None


class SharingLayer(OwnForward):
    def forward(self, *arguments: Any, **options: Any) -> Any:
        layer = self.module
        _thread.call = _Call() if _runs_only_known_code(layer) else None
        try:
            return type(layer).forward(layer, *arguments, **options)
        finally:
            _thread.call = None


def writes_in_place(module: nn.Module) -> bool:
    """Whether its class's `forward` has anything like `a += b`, `a[i] = b`, `a.f_()` or `out=`."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    if code is None or any(name.endswith("_") and name[0] != "_" for name in code.co_names):
        return True
    return any(
        each.opname in ("STORE_SUBSCR", "STORE_SLICE")
        or (each.opname == "BINARY_OP" and each.argrepr.endswith("="))
        for each in dis.get_instructions(code)
    ) or any(type(each) is tuple and {"out", "inplace"} & set(each) for each in code.co_consts)


def _runs_only_known_code(layer: nn.Module) -> bool:
    """Asked at each call, since hooks and adapters come and go."""
    if torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks:
        return False
    # Its own hooks run outside the call.
    inside = [each for each in layer.modules() if each is not layer]
    return _is_known(type(layer).forward) and all(map(_is_plain, inside))


def _is_plain(module: nn.Module) -> bool:
    attributes = module.__dict__
    return (
        type(module).__module__.startswith(_KNOWN_CODE)
        and not attributes.get("inplace")
        and attributes.get("_compiled_call_impl") is None
        and _is_known(attributes.get("forward", type(module).forward))
        and all(map(_is_known, module._forward_pre_hooks.values()))
        and all(map(_is_known, module._forward_hooks.values()))
    )


def _is_known(function: Any) -> bool:
    """By its globals, since a wrapper copies the `__module__` of what it wraps."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return False
    if not function.__globals__.get("__name__", "").startswith(_KNOWN_CODE):
        return False
    return not hasattr(function, "__wrapped__") or _is_known(function.__wrapped__)
