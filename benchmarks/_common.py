"""What every workload's benchmarks share."""

import importlib
import os
from collections.abc import Sequence
from types import ModuleType

import torch

FULL_SWEEP = os.environ.get("KERNELWATCH_FULL") == "1"


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def require_gpu(what: str) -> None:
    if not torch.cuda.is_available():
        raise NotImplementedError(f"{what} needs a GPU")


def require_backend(backend: str) -> None:
    """Skips our GPU backends on a CPU, and our PyTorch backend on a GPU."""
    if backend != "torch":
        require_gpu(f"the {backend} backend")
    elif torch.cuda.is_available():
        raise NotImplementedError("the torch backend is timed only where there is no GPU")


def gradients(
    output: torch.Tensor,
    inputs: Sequence[torch.Tensor],
    upstream: torch.Tensor | None = None,
    retain_graph: bool = False,
) -> tuple[torch.Tensor, ...]:
    """Runs backward on this thread: waking autograd's own takes an erratic share of host time."""
    with torch.autograd.set_multithreading_enabled(False):
        return torch.autograd.grad(output, inputs, upstream, retain_graph)


class WithoutOverlap:
    """Goes before a benchmark class, whose kernels then each wait for the last to end."""

    def setup(self, *params: object) -> None:
        import llm_kernels

        if not hasattr(llm_kernels, "set_launch_overlap"):
            raise NotImplementedError("this commit's kernels never overlap")
        super().setup(*params)
        llm_kernels.set_launch_overlap(False)

    def teardown(self, *params: object) -> None:
        import llm_kernels

        if hasattr(llm_kernels, "set_launch_overlap"):
            llm_kernels.set_launch_overlap(True)


def require_cute() -> None:
    """Liger installs without the compiler of its CuTe kernels, which also need Hopper or newer."""
    require_gpu("Liger")
    import_peer("cutlass.cute")
    if torch.cuda.get_device_capability() < (9, 0):
        raise NotImplementedError("Liger's CuTe kernels need compute capability 9.0 or newer")


def import_peer(module: str) -> ModuleType:
    """Skips the case if the peer is not installed. One that is installed but broken fails it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise NotImplementedError(f"{package} is not installed") from error
