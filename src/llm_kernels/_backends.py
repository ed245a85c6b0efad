"""Which backend a call gets, and why a named one cannot run."""

import importlib.util
from typing import Literal, get_args

import torch

Backend = Literal["triton", "cuda", "torch"]

# bf16 conversions are instructions from Ampere on, and Triton supports nothing older.
_OLDEST_GPU = (8, 0)
_PACKAGES = {"cuda": "cuda.bindings", "triton": "triton"}


def check_backend_name(backend: object) -> None:
    if backend is not None and backend not in get_args(Backend):
        raise ValueError(f"backend must be 'triton', 'cuda', 'torch' or None, got {backend!r}")


def choose_backend(
    backend: str | None, device: torch.device, fastest_first: tuple[Backend, ...]
) -> str:
    """The named backend, or for None the first that can run on `device`."""
    if backend is None:
        usable = (name for name in fastest_first if _obstacle(name, device) is None)
        return next(usable, "torch") if device.type == "cuda" else "torch"
    if obstacle := _obstacle(backend, device):
        raise ValueError(f"backend {backend!r} cannot run on device {device}: {obstacle}")
    return backend


def _obstacle(backend: str, device: torch.device) -> str | None:
    if backend == "torch":
        return None
    if not _is_installed(_PACKAGES[backend]):
        return f"{_PACKAGES[backend]} is not installed"
    if backend == "triton" and device.type == "cpu":
        from triton import knobs

        return None if knobs.runtime.interpret else "it needs a CUDA device or TRITON_INTERPRET=1"
    if device.type != "cuda" or torch.version.cuda is None:
        return "it needs a CUDA device"
    if torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return "it needs compute capability 8.0 or newer"
    return None


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
