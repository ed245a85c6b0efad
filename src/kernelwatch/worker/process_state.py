"""Notices when a case changes what holds for its whole process, such as TF32 or a variable.

Putting it back would undo what a package sets only once, so the next case gets a new process.
"""

import contextlib
import os
import sys
import time
import timeit
import traceback
from collections.abc import Callable
from typing import Any

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.cuda.memory_traffic import persisting_bytes
from kernelwatch.worker.import_hooks import after_import, before_a_variable_is_set
from kernelwatch.worker.libraries import is_installed
from kernelwatch.worker.package_settings import PackageSettings

_OF_TORCH = (
    "is_grad_enabled", "is_inference_mode_enabled", "is_anomaly_enabled", "is_autocast_enabled",
    "get_default_dtype", "get_default_device", "get_num_threads", "get_deterministic_debug_mode",
)  # fmt: skip
# torch._C has a getter for each switch of its back ends.
_OF_ITS_BACKENDS = (
    "cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic", "cudnn_allow_tf32", "mkldnn_enabled",
    "flash_sdp_enabled", "mem_efficient_sdp_enabled", "math_sdp_enabled", "cudnn_sdp_enabled",
    "blas_preferred_backend", "linalg_preferred_backend", "float32_matmul_precision",
    "cublas_allow_tf32", "cublas_allow_fp16_accumulation",
    "cublas_allow_fp16_reduced_precision_reduction",
    "cublas_allow_bf16_reduced_precision_reduction",
)  # fmt: skip
_PRECISIONS = ("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"), ("mkldnn", "matmul")


def torch_settings() -> tuple[object, ...]:
    """Returns the settings that choose torch's kernels, or none if it has not been imported."""
    if (torch := sys.modules.get("torch")) is None:
        return ()
    backends = getattr(torch, "_C", None)

    def read(owner: Any, getter: str, *arguments: str) -> object:
        # An older torch lacks some, and a newer one refuses the old way once the new was used.
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):
            return getattr(owner, getter)(*arguments)
        return None

    return (
        *(read(torch, name) for name in _OF_TORCH),
        *(read(backends, f"_get_{name}") for name in _OF_ITS_BACKENDS),
        *(read(backends, "_get_fp32_precision_getter", *each) for each in _PRECISIONS),
        read(torch, "is_autocast_enabled", "cpu"),
    )


_READERS: dict[str, Callable[[Any], object]] = {
    "torch": lambda _: torch_settings(),
    "torch._inductor.config": lambda config: config.get_hash(),
    "torch._dynamo.config": lambda config: config.get_hash(),
    "jax": lambda jax: dict(jax.config.values),
}


class ProcessState:
    """Make it before any benchmark is imported."""

    def __init__(self, measured: set[str]) -> None:
        self._known: dict[str, object] = {}
        self._variables: dict[str, str | None] = {}  # as they were before the project set them
        self._measured, self._settings = measured, PackageSettings(measured)
        self._aside: int | None = None
        for name, read in _READERS.items():
            after_import(name, lambda it, n=name, r=read: self._known.update({n: r(it)}))  # type: ignore[misc]
        before_a_variable_is_set(self._note_variable)

    def has_changed(self) -> bool:
        """Says whether it has since this was last asked."""
        before, variables, self._variables = self._known, self._variables, {}
        self._known = {name: _READERS[name](sys.modules[name]) for name in before}
        # A part of L2 that a kernel sets aside is lost to all that follow.
        was_aside = self._aside
        self._aside = persisting_bytes() if cuda_driver.is_in_use() else None
        if self._settings.have_changed() or was_aside not in (None, self._aside):
            return True
        return before != self._known or any(os.environ.get(k) != v for k, v in variables.items())

    def _note_variable(self, name: str, _: str | None) -> None:
        if self._is_the_projects_doing():
            self._variables.setdefault(name, os.environ.get(name))

    def _is_the_projects_doing(self) -> bool:
        """Libraries set variables for themselves all the time."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package not in sys.stdlib_module_names and frame.f_code.co_name != "watched":
                is_own = package in self._measured or not is_installed(frame.f_code.co_filename)
                return is_own and package != "kernelwatch"
        return False


def clocks() -> dict[str, object]:
    """Lists what the timers read the time with, and wait with."""
    found: dict[str, object] = {
        "time.perf_counter": time.perf_counter,
        "timeit.default_timer": timeit.default_timer,
    }
    if cuda := getattr(sys.modules.get("torch"), "cuda", None):
        owners = {"torch.cuda": cuda, "torch.cuda.Event": getattr(cuda, "Event", None)}
        owners["torch.cuda.CUDAGraph"] = getattr(cuda, "CUDAGraph", None)
        for path, owner in owners.items():
            names = "synchronize", "elapsed_time", "record", "replay"
            found |= {f"{path}.{name}": getattr(owner, name, None) for name in names}
    return found


def forget_compiled_graphs() -> None:
    """After one shape, `torch.compile` would give the next case a kernel for any shape."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    if counters and counters.pop("frames", None):
        sys.modules["torch._dynamo"].reset()
