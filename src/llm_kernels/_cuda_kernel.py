"""Loads a CUDA C++ kernel on one device and launches it on torch's current stream."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver

from llm_kernels._nvrtc import compile_cubin


class CudaKernel:
    """A kernel whose only parameter is a struct, which the caller packs into bytes."""

    def __init__(
        self, source: Path, name: str, defines: Mapping[str, int | str], device: int
    ) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        cubin = compile_cubin(source, f"sm_{major}{minor}", defines)
        self._device = device
        (handle,) = _checked(driver.cuDeviceGet(device))
        (self._context,) = _checked(driver.cuDevicePrimaryCtxRetain(handle))
        with self._own_context():
            (module,) = _checked(driver.cuModuleLoadData(cubin))
            (self._function,) = _checked(driver.cuModuleGetFunction(module, name.encode()))

    def launch(self, blocks: int, threads: int, arguments: bytes) -> None:
        # A pointer to the one argument is the whole parameter array. Built per call: thread-safe.
        parameters = ctypes.c_char_p(arguments)
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        address = ctypes.addressof(parameters)
        launch = (self._function, blocks, 1, 1, threads, 1, 1, 0, stream, address, 0)
        if torch._C._cuda_getDevice() == self._device and not driver.cuLaunchKernel(*launch)[0]:
            return
        # Another device is current, or this thread has no context yet.
        with self._own_context():
            _checked(driver.cuLaunchKernel(*launch))

    @contextlib.contextmanager
    def _own_context(self) -> Iterator[None]:
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise RuntimeError(f"CUDA error: {returned[0].name}")
    return returned[1:]
