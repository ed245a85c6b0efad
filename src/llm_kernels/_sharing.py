"""Lets the FP8 projections of one decoder layer share a quantised activation.

Nothing on a tensor says whether it has changed: version counters miss `.data` and raw kernels,
inference tensors have none, and a CUDA graph would not ask again. So a copy lasts only for one call
of a layer, and is made only if that call runs no code that could write to the activation.
"""

import dis
import inspect
import threading
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from llm_kernels._own_forward import OwnForward
from llm_kernels._torch_internals import constant_when_traced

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
    if module._forward_pre_hooks or module._forward_hooks:
        hooks = *module._forward_pre_hooks.values(), *module._forward_hooks.values()
        # torch.compile cannot look into a hook that the traced code has just made.
        if torch.compiler.is_compiling() or not all(map(_is_known, hooks)):
            return False
    return (
        type(module).__module__.startswith(_KNOWN_CODE)
        and not attributes.get("inplace")
        and attributes.get("_compiled_call_impl") is None
        and _is_known(attributes.get("forward", type(module).forward))
    )


def _is_known(function: Any) -> bool:
    if isinstance(function, MethodType):
        function = function.__func__
    return inspect.isfunction(function) and _comes_from_known_code(function)


@constant_when_traced
def _comes_from_known_code(function: Any) -> bool:
    """By its globals, since a wrapper copies the `__module__` of what it wraps."""
    if not function.__globals__.get("__name__", "").startswith(_KNOWN_CODE):
        return False
    return not hasattr(function, "__wrapped__") or _is_known(function.__wrapped__)
