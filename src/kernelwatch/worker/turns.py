"""Where workers run side by side, each asks its host for the machine before it times anything."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kernelwatch.worker import accelerators
from kernelwatch.worker.import_hooks import after_import
from kernelwatch.worker.messages import Turn

_TUNING_SWITCHES = "_get_cudnn_benchmark", "_cuda_tunableop_is_enabled"

_ask: Callable[[Turn], object] | None = None
_has_turn = False


def share(ask: Callable[[Turn], object]) -> None:
    """`ask` returns once the host has agreed."""
    global _ask
    _ask = ask
    after_import("torch", _notice_other_timers)


def is_shared() -> bool:
    return _ask is not None


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Meanwhile the other workers wait, and have nothing on the GPU."""
    is_new = take()
    try:
        yield
    finally:
        if is_new:
            give_back()


def take() -> bool:
    """Takes a turn for the rest of the task, and says whether it had none."""
    global _has_turn
    if _ask is None or _has_turn:
        return False
    accelerators.wait_for_all()
    _ask(Turn.BEGIN)
    _has_turn = True
    return True


def give_back() -> None:
    global _has_turn
    if _ask is not None and _has_turn:
        # After a fault, nothing more runs on the GPU.
        with contextlib.suppress(Exception):
            accelerators.wait_for_all()
        _has_turn = False
        _ask(Turn.END)


def take_if_libraries_tune() -> None:
    """cuDNN, XLA and TunableOp time their candidates in compiled code, where we cannot see it."""
    native = getattr(sys.modules.get("torch"), "_C", None)
    switches = (getattr(native, name, bool) for name in _TUNING_SWITCHES)
    if is_shared() and ("jax" in sys.modules or any(is_on() for is_on in switches)):
        take()


def _notice_other_timers(torch: Any) -> None:
    """Whoever makes an event for timing is about to choose something by it."""
    if not getattr(getattr(torch, "version", None), "cuda", None):
        return
    make = torch.cuda.Event.__new__

    def make_in_turn(cls: type, enable_timing: bool = False, *rest: Any, **keywords: Any) -> Any:
        if enable_timing and not _has_turn and not torch.cuda.is_current_stream_capturing():
            take()
        return make(cls, enable_timing, *rest, **keywords)

    torch.cuda.Event.__new__ = make_in_turn
