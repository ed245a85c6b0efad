"""Launches one Triton kernel again and again, without the lookup that is most of its host time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from triton import knobs

from llm_kernels import _torch_internals
from llm_kernels._devices import made_current
from llm_kernels._overlap import overlaps_on
from llm_kernels._triton_options import LAUNCH_OPTIONS


def with_overlap(options: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """All that a kernel is compiled with, if it calls `wait_for_earlier_kernels`."""
    overlaps = overlaps_on(device)
    return {**options, **LAUNCH_OPTIONS, "OVERLAP": overlaps, "launch_pdl": overlaps}


def launcher(
    kernel: Any,
    grid: tuple[int, int],
    device: torch.device,
    fixed: Sequence[Any],
    options: Mapping[str, Any],
) -> Callable[..., None]:
    """A function of the kernel's first arguments. `fixed` follows them, and then the constants.

    The first call's binary serves them all. So a pointer must always be aligned, or else be one
    that the kernel does not specialise on.
    """
    options, index = with_overlap(options, device), device.index
    rest = *fixed, *(options[name] for name in kernel.arg_names if name in options)
    run: Callable[..., None] | None = None
    handles: tuple[Any, ...] = ()

    def launch(*first: Any) -> None:
        nonlocal run, handles
        if run is not None and _torch_internals.current_device() == index and not _is_profiled():
            # Given a tensor, Triton would ask the driver where it lies.
            plain = [each.data_ptr() if isinstance(each, Tensor) else each for each in first]
            run(*grid, 1, _torch_internals.current_raw_stream(index), *handles, *plain, *rest)
            return
        with made_current(device):
            compiled = kernel[grid](*first, *fixed, **options)
            if device.type == "cuda" and compiled is not None:
                # The three that are left out are for hooks.
                handles = compiled.function, compiled.packed_metadata, None, None, None
                run = compiled.run

    return launch


def _is_profiled() -> bool:
    """Through Triton's hooks, as Proton does. A hook is a function, or a chain of them."""
    enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))
