"""Whether a kernel may start while the one before it runs: CUDA's programmatic dependent launch."""

import torch

from llm_kernels._devices import is_hopper_or_newer
from llm_kernels._plan_cache import forget_all_plans

_is_enabled = True


def set_launch_overlap(enabled: bool) -> None:
    """Turns programmatic dependent launch on or off for later calls, in the whole process.

    It starts out on, and takes Hopper or a newer GPU. Results are the same either way.
    """
    global _is_enabled
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled must be True or False, got {enabled!r}")
    if enabled != _is_enabled:
        _is_enabled = enabled
        forget_all_plans()


def overlaps_on(device: torch.device) -> bool:
    return _is_enabled and is_hopper_or_newer(device)
