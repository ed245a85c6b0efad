"""The doctor's own asv suite. It runs in workers, so it sees what a real benchmark would."""

import importlib.util
import math
from typing import Any

_GPU_ELEMENTS, _CPU_ELEMENTS = 2**23, 2**16


class Add:
    """It is memory-bound on a GPU, like the cases with the tightest threshold."""

    def setup(self) -> None:
        self.x: Any
        self.y: Any
        if not _has_torch():
            import numpy as np

            self.x, self.y = np.ones((2, _CPU_ELEMENTS), np.float32)
            return
        import torch

        torch.set_num_threads(1)
        on_gpu = torch.cuda.is_available()
        size, device = (_GPU_ELEMENTS, "cuda") if on_gpu else (_CPU_ELEMENTS, "cpu")
        self.x, self.y = torch.rand(size, device=device), torch.rand(size, device=device)

    def time_add(self) -> None:
        self.output = self.x + self.y


def track_torch_cuda() -> float:
    """Gives torch's CUDA release, as 12080 for 12.8. It is 0 for none, and NaN without torch."""
    if not _has_torch():
        return math.nan
    import torch

    major, minor = map(int, (torch.version.cuda or "0.0").split(".")[:2])
    return 1000 * major + 10 * minor


def track_nvrtc() -> int:
    """Gives NVRTC's release, once it has compiled a kernel and any GPU has accepted that."""
    import torch
    from cuda.bindings import driver, nvrtc

    on_gpu = torch.cuda.is_available()
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability()) if on_gpu else "sm_90"
    source = b'extern "C" __global__ void probe(float* x) { x[threadIdx.x] += 1; }'
    (program,) = _checked(*nvrtc.nvrtcCreateProgram(source, b"probe.cu", 0, [], []))
    option = f"--gpu-architecture={architecture}".encode()
    _checked(*nvrtc.nvrtcCompileProgram(program, 1, [option]))
    cubin = bytearray(*_checked(*nvrtc.nvrtcGetCUBINSize(program)))
    _checked(*nvrtc.nvrtcGetCUBIN(program, cubin))
    if on_gpu:
        # Makes torch's context current.
        torch.zeros(1, device="cuda")
        _checked(*driver.cuModuleLoadData(bytes(cubin)))
    major, minor = _checked(*nvrtc.nvrtcVersion())
    return int(1000 * major + 10 * minor)


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _checked(status: Any, *values: Any) -> tuple[Any, ...]:
    if status:
        raise RuntimeError(status.name)
    return values
