"""Identifies the hardware and the libraries that a process measures with."""

import contextlib
import os
import platform
import sys
from pathlib import Path

from kernelwatch.model.record import System
from kernelwatch.worker.accelerators import first_gpu
from kernelwatch.worker.libraries import installed


def current_system() -> System:
    """Lists every installed library. It initialises CUDA if it can, so no fork may follow."""
    if (gpu := first_gpu()) is None:
        return System(_cpu_model(), libraries=installed().versions)
    from kernelwatch.worker.cuda.nvml import GpuMonitor

    name, uuid = gpu
    return System(_cpu_model(), name, uuid, GpuMonitor(uuid).driver(), installed().versions)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _cpu_model() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
