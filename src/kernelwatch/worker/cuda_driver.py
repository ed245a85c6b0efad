"""The few calls to NVIDIA's driver that must work in any environment, so without torch."""

import contextlib
import ctypes
import functools
import os
import uuid
from collections.abc import Iterator
from typing import Any

_LIBRARY = "libcuda.so.1"
_NOT_INITIALIZED = 3


def is_initialised() -> bool:
    driver = _loaded()
    return driver is not None and (
        driver.cuCtxGetCurrent(ctypes.byref(ctypes.c_void_p())) != _NOT_INITIALIZED
    )


def first_gpu() -> tuple[str, str] | None:
    """Returns its name and UUID. Initialises CUDA if it can."""
    try:
        device = _first_device()
    except OSError:
        return None
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetUuid_v2", identity, device)
    return name.value.decode(), f"GPU-{uuid.UUID(bytes=identity.raw)}"


def release() -> int:
    """Returns the newest CUDA that it runs, as 12080 for 12.8, or 0. This initialises no GPU."""
    number = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL(_LIBRARY).cuDriverGetVersion(ctypes.byref(number))
    return number.value


def is_in_use() -> bool:
    if not is_initialised():
        return False
    # Listing the contexts waits for the driver's lock, which other processes may hold.
    _loaded().cuCtxGetCurrent(ctypes.byref(current := ctypes.c_void_p()))
    return bool(current) or any(True for _ in _contexts(_loaded()))


def synchronize() -> None:
    """Waits for every stream of every library, on each GPU that the process uses."""
    call_in_each_context("cuCtxSynchronize")


def call_in_each_context(function: str) -> None:
    if not is_initialised():
        return
    driver = _loaded()
    for context in _contexts(driver):
        _call(driver.cuCtxPushCurrent_v2, context)
        try:
            call(function)
        finally:
            driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


@contextlib.contextmanager
def on_first_gpu() -> Iterator[None]:
    """Makes current the context that the libraries share, for `call` and `attribute`."""
    context = _first_context()
    call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _loaded().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


def call(function: str, *arguments: Any) -> None:
    _call(getattr(_loaded(), function), *arguments)


def attribute(number: int) -> int:
    """Reads a CUdevice_attribute of the first GPU."""
    call("cuDeviceGetAttribute", ctypes.byref(value := ctypes.c_int()), number, _first_device())
    return value.value


@functools.cache
def _first_context() -> ctypes.c_void_p:
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), _first_device())
    return context


def _first_device() -> ctypes.c_int:
    ctypes.CDLL(_LIBRARY)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device := ctypes.c_int()), 0)
    return device


def _contexts(driver: Any) -> Iterator[ctypes.c_void_p]:
    """Lists each GPU's primary context, which libraries share, and any other that is current."""
    count, current = ctypes.c_int(), ctypes.c_void_p()
    driver.cuDeviceGetCount(ctypes.byref(count))
    driver.cuCtxGetCurrent(ctypes.byref(current))
    for ordinal in range(count.value):
        device, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
        _call(driver.cuDeviceGet, ctypes.byref(device), ordinal)
        _call(driver.cuDevicePrimaryCtxGetState, device, *map(ctypes.byref, (flags, is_active)))
        if is_active:
            primary = ctypes.c_void_p()
            _call(driver.cuDevicePrimaryCtxRetain, ctypes.byref(primary), device)
            try:
                if primary.value != current.value:
                    yield primary
            finally:
                driver.cuDevicePrimaryCtxRelease_v2(device)
    if current:
        yield current


_found: list[ctypes.CDLL] = []


def _loaded() -> Any:
    """Returns the driver, if some library has loaded it."""
    if not _found:
        with contextlib.suppress(OSError):
            _found.append(ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD))
    return _found[0] if _found else None


def _call(function: Any, *arguments: Any) -> None:
    if status := function(*arguments):
        raise OSError(f"{function.__name__} failed with CUDA error {status}")
