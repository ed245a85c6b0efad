"""What kernels need of a device, which under the Triton interpreter is the CPU."""

import contextlib
from typing import Any

import torch


def multiprocessors(device: torch.device) -> int:
    is_gpu = device.type == "cuda"
    return torch.cuda.get_device_properties(device).multi_processor_count if is_gpu else 1


def is_hopper_or_newer(device: torch.device) -> bool:
    """Such GPUs have clusters of blocks, and programmatic dependent launch."""
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 9


def made_current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Triton launches on the current device, not on that of its tensors."""
    return torch.cuda.device(device.index) if device.type == "cuda" else contextlib.nullcontext()
