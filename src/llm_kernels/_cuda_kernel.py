"""Loads a CUDA C++ kernel on one device and launches it on torch's current stream."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver

from llm_kernels import _torch_internals
from llm_kernels._nvrtc import compile_cubin

_STREAMS_REMEMBERED = 64


class CudaKernel:
    """A kernel whose only parameter is a struct, which the caller packs into bytes.

    `shared_bytes` is its dynamic shared memory. Clusters are the source's `__cluster_dims__`.
    """

    def __init__(
        self,
        source: Path,
        name: str,
        defines: Mapping[str, int | str],
        device: int,
        shared_bytes: int = 0,
    ) -> None:
        major, minor = torch.cuda.get_device_capability(device)
        # The suffix unlocks Hopper's own instructions.
        cubin = compile_cubin(source, f"sm_{major}{minor}{'a' * (major == 9)}", defines)
        self._device, self._shared_bytes = device, shared_bytes
        with primary_context(device):
            (module,) = checked(driver.cuModuleLoadData(cubin))
            (self._function,) = checked(driver.cuModuleGetFunction(module, name.encode()))
            if shared_bytes:
                limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(driver.cuFuncSetAttribute(self._function, limit, shared_bytes))

    def launcher(
        self, blocks: int, threads: int, overlaps: bool = False
    ) -> Callable[[bytes], None]:
        """A function that launches this grid. It is the host's whole cost, so it does little.

        Only a kernel that follows the rules in overlap.cuh may overlap the one before it.
        """
        device, function = self._device, ctypes.c_void_p(int(self._function))
        # Through ctypes, whose call converts nothing, where cuda-bindings builds several objects.
        launch_kernel = driver_library().cuLaunchKernelEx
        current_stream = _torch_internals.current_raw_stream
        current_device = _torch_internals.current_device
        byref, pointer_to = ctypes.byref, ctypes.c_char_p

        @functools.lru_cache(maxsize=_STREAMS_REMEMBERED)
        def configuration_for(stream: int) -> tuple[ctypes.c_void_p, Any]:
            """Its address, and the object that owns the memory there."""
            configuration = driver.CUlaunchConfig()
            configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = blocks, 1, 1
            configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = (
                threads,
                1,
                1,
            )
            configuration.sharedMemBytes = self._shared_bytes
            configuration.hStream = driver.CUstream(stream)
            if overlaps:
                configuration.attrs, configuration.numAttrs = [_overlap_attribute()], 1
            return ctypes.c_void_p(configuration.getPtr()), configuration

        def launch(arguments: bytes) -> None:
            address, _owner = configuration_for(current_stream(device))
            # A pointer to the one argument is the whole parameter array.
            parameters = byref(pointer_to(arguments))
            if current_device() == device and not launch_kernel(
                address, function, parameters, None
            ):
                return
            # Another device is current, or this thread has no context yet.
            with primary_context(device):
                checked((driver.CUresult(launch_kernel(address, function, parameters, None)),))

        return launch


def _overlap_attribute() -> Any:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


@contextlib.contextmanager
def primary_context(device: int) -> Iterator[None]:
    """Makes torch's context on this device current, whatever this thread had."""
    checked(driver.cuCtxPushCurrent(_retained_context(device)))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@functools.cache
def _retained_context(device: int) -> Any:
    (handle,) = checked(driver.cuDeviceGet(device))
    return checked(driver.cuDevicePrimaryCtxRetain(handle))[0]


@functools.cache
def driver_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0]:
        raise RuntimeError(f"CUDA error: {returned[0].name}")
    return returned[1:]
