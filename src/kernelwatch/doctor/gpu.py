"""The GPU, its driver and NVRTC: what is there, and why torch may not see it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pynvml

from kernelwatch.doctor.check import Check, Level
from kernelwatch.model.record import Record, System
from kernelwatch.worker.cuda.cupti import PACKAGES

_OLDEST_TORCH = 2, 11


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: int  # the newest release that it runs, as 12080 for 12.8
    gpus: tuple[str, ...]


def installed_driver() -> Driver | str:
    """Without a driver, it returns NVML's reason."""
    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return Driver(
            pynvml.nvmlSystemGetDriverVersion(),
            pynvml.nvmlSystemGetCudaDriverVersion(),
            tuple(map(pynvml.nvmlDeviceGetName, handles)),
        )
    except pynvml.NVMLError as error:
        return str(error)


def check_gpu(
    system: System,
    driver: Driver | str,
    torch_cuda: int | None,
    visible: str | None,
    required: bool,
) -> Check:
    """`torch_cuda` is None without torch, and `visible` is CUDA_VISIBLE_DEVICES."""
    if system.gpu:
        return Check("GPU", "ok", f"{system.gpu}, {system.gpu_uuid}")
    level: Level = "problem" if required else "warning"
    if isinstance(driver, str) or not driver.gpus:
        why = f"NVML says: {driver}" if isinstance(driver, str) else "the driver lists none"
        finding = f"none ({why}), so only CPU cases are measured, on {system.cpu}"
        remedy = "If there is one, install NVIDIA's driver or reboot after its update; "
        remedy += "start a container with --gpus all."
        return Check("GPU", level, finding, remedy)
    unused = f"{driver.gpus[0]} is installed, but"
    if torch_cuda == 0:
        remedy = f"Install a build of torch for CUDA {_release(driver.cuda)} or older."
        return Check("GPU", level, f"{unused} torch is a CPU build", remedy)
    if torch_cuda and _is_too_old(driver, torch_cuda):
        finding = f"{unused} its driver is too old for this torch"
        return Check("GPU", level, finding, _newer_driver(driver, torch_cuda))
    if visible is not None:
        finding = f"{unused} CUDA_VISIBLE_DEVICES={visible!r} may hide it"
        return Check("GPU", level, finding, "Unset it, or name a GPU that nvidia-smi -L lists.")
    if torch_cuda is None:
        remedy = (
            'Install libcuda.so.1; in a container, add "compute" to NVIDIA_DRIVER_CAPABILITIES.'
        )
        return Check("GPU", level, f"{unused} CUDA cannot use it", remedy)
    remedy = 'python -c "import torch; torch.cuda.init()" prints the reason.'
    return Check("GPU", level, f"{unused} torch cannot use it", remedy)


def check_tracing(system: System, probe: Record, has_cuda_torch: bool) -> Check:
    """The probe was traced as any case is, so it tells whether CUPTI works and not only loads."""
    if not (system.driver or has_cuda_torch):
        finding = "calls are timed on the host's clock, with their launch and a warm cache"
        return Check("timer", "warning", finding, "The exact timers need an NVIDIA GPU.")
    if not probe.no_signature:
        return Check("CUPTI", "ok", "traces calls on this GPU")
    remedy = f"Run without a profiler or debugger. Install {PACKAGES}, no newer than the driver."
    if has_cuda_torch:
        loss = "No case gets a signature, and work on other streams may go untimed"
        return Check("CUPTI", "warning", f"{probe.no_signature}. {loss}", remedy)
    return Check("CUPTI", "problem", f"{probe.no_signature}. No call can be timed", remedy)


def check_torch(version: str) -> Iterator[Check]:
    """Checks the version of a torch that can use the GPU, which nothing else sees to."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TORCH:
        oldest = "{}.{}".format(*_OLDEST_TORCH)
        finding = f"the GPU's timers are made for torch {oldest} or newer, and this is {version}"
        yield Check("torch", "problem", finding, "Upgrade it.")


def check_driver(driver: Driver | str, torch_cuda: int) -> Check:
    if isinstance(driver, str):
        finding = f"NVML says: {driver}. Throttling and other processes would go unnoticed"
        remedy = "Make nvidia-smi work: reboot after a driver update; in a container, add "
        remedy += '"utility" to NVIDIA_DRIVER_CAPABILITIES.'
        return Check("driver", "warning", finding, remedy)
    finding = f"{driver.version}, for CUDA up to {_release(driver.cuda)}"
    return Check("driver", "ok", f"{finding}; torch is built for {_release(torch_cuda)}")


def check_nvrtc(probe: Record, system: System) -> Check:
    if probe.status == "ok":
        release = _release(int(probe.values["value"][0]))
        loaded = " that the GPU loads" if system.gpu else ""
        return Check("NVRTC", "ok", f"{release} compiles a kernel{loaded}")
    if not system.gpu:
        return Check("NVRTC", "ok", "not usable, and not needed without a GPU")
    remedy = "Install cuda-bindings and nvidia-cuda-nvrtc of the CUDA release that torch is "
    remedy += "built for; it must be recent enough to know this GPU."
    return Check("NVRTC", "problem", f"cannot build and load a kernel: {probe.reason}", remedy)


def _is_too_old(driver: Driver, torch_cuda: int) -> bool:
    # A driver runs every minor release of its major one.
    return driver.cuda // 1000 < torch_cuda // 1000


def _newer_driver(driver: Driver, torch_cuda: int) -> str:
    return (
        f"Update driver {driver.version} to one for CUDA {_release(torch_cuda)}, "
        f"or install torch for CUDA {_release(driver.cuda)}."
    )


def _release(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
