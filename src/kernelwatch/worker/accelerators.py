"""Which library reaches the GPU, and how to wait for work that torch's CUDA build does not time."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any, Literal

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.import_hooks import after_import

# Beside a CPU build of torch, only one of these makes it likely that benchmarks use the GPU.
_GPU_LIBRARIES = ("cupy", "jax_plugins", "numba_cuda", "pycuda", "warp")
_ASYNCHRONOUS_JAX = "jax_cpu_enable_async_dispatch"


@functools.cache
def torch_build() -> Literal["cuda", "rocm", "cpu"] | None:
    """This initialises no GPU."""
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    return "rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu"


def first_gpu() -> tuple[str, str] | None:
    """Returns a usable GPU's name and UUID. It initialises the GPU, so no fork may follow."""
    if (build := torch_build()) in ("cuda", "rocm"):
        import torch

        gpu = torch.cuda.get_device_properties() if torch.cuda.is_available() else None
        return None if gpu is None else (gpu.name, f"GPU-{gpu.uuid}")
    if build is None or any(map(importlib.util.find_spec, _GPU_LIBRARIES)):
        return cuda_driver.first_gpu()
    return None


def gpu_wait() -> Callable[[], None]:
    """Returns a function that waits until the GPU is idle, whichever library gave it work."""
    if torch_build() in ("cuda", "rocm"):
        import torch

        return torch.cuda.synchronize
    return cuda_driver.synchronize


def wait_for_all() -> None:
    """Waits for every library that is in use, and starts none. JAX may not have launched yet."""
    if wait := jax_wait():
        wait()
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    (gpu_wait() if cuda and cuda.is_initialized() else cuda_driver.synchronize)()


def unknown_gpu_in_use() -> str | None:
    """Names what has used a GPU in a process where `first_gpu` finds none."""
    if cuda_driver.is_in_use():
        return "CUDA"
    if (jax := sys.modules.get("jax")) and jax.default_backend() != "cpu":
        return f"JAX on a {jax.default_backend().upper()}"
    if (cupy := sys.modules.get("cupy")) and cupy.cuda.runtime.is_hip:
        return "CuPy on ROCm"
    if (xpu := sys.modules.get("torch.xpu")) and xpu.is_initialized():
        return "torch.xpu"
    return None


def keep_jax_from_reserving_memory() -> None:
    """JAX would take three quarters of the card, which several processes may have to share."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def make_jax_synchronous() -> None:
    """On one CPU device, a call then returns when its work is done, even if nobody keeps it."""
    after_import("jax", lambda jax: jax.config.update(_ASYNCHRONOUS_JAX, False))


def jax_wait() -> Callable[[], None] | None:
    """Returns None if JAX is not in use, or if its calls do not return early."""
    jax: Any = sys.modules.get("jax")
    # Asking for its devices would start it, which takes seconds in a process that only imports it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if jax is None or not getattr(bridge, "backends_are_initialized", lambda: True)():
        return None
    is_one_cpu = [device.platform for device in jax.local_devices()] == ["cpu"]
    return None if is_one_cpu and not jax.config.read(_ASYNCHRONOUS_JAX) else _jax_barrier(jax)


@functools.cache
def _jax_barrier(jax: Any) -> Callable[[], None]:
    """A result that the call discards cannot be waited for, but work queued behind it can."""
    devices, sharding = jax.local_devices(), jax.sharding
    on_each = sharding.NamedSharding(sharding.Mesh(devices, "all"), sharding.PartitionSpec("all"))
    token = jax.device_put(jax.numpy.zeros(len(devices)), on_each)
    step = jax.jit(lambda each: each + 1)

    def wait() -> None:
        step(token).block_until_ready()

    wait()
    return wait
