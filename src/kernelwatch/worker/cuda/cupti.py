"""The part of CUPTI's C interface that we need."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_int32,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
)
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.libraries import mapped_libraries

PACKAGES = "nvidia-cuda-cupti, or nvidia-cuda-cupti-cu12 for CUDA 12"
DRIVER_API, RESOURCE = 1, 3
MODULE_LOADED, MODULE_UNLOADING = 6, 7
MEMCPY, MEMSET, KERNEL, PEER_MEMCPY = 1, 2, 10, 22
_BUFFER_BYTES = 2**20
_FORCED = 1
_FILES, _TOOLKIT_FOLDERS = "libcupti.so.1[23]", ("lib64", "extras/CUPTI/lib64")
_ON_THE_LOADERS_PATH = "libcupti.so.13", "libcupti.so.12"


class CuptiError(Exception):
    """CUPTI is missing, in use by a profiler, or has lost records."""


class ApiCall(ctypes.Structure):
    _fields_ = (
        ("has_returned", c_uint32),
        ("name", c_char_p),
        ("arguments", pointer),
        ("status", POINTER(c_int32)),
        ("kernel", c_char_p),
        ("context", pointer),
        ("context_id", c_uint32),
        ("scratch", pointer),
        ("correlation", c_uint32),
    )


class _Module(ctypes.Structure):
    _fields_ = (("id", c_uint32), ("size", c_size_t), ("cubin", pointer))


class ModuleEvent(ctypes.Structure):
    _fields_ = (("context", pointer), ("stream", pointer), ("module", POINTER(_Module)))


class KernelActivity(ctypes.Structure):
    """The start of CUpti_ActivityKernel9, which later versions extend."""

    _fields_ = (
        ("kind", c_uint32),
        ("cache_configuration", c_uint16),
        ("registers", c_uint16),
        ("partitioned_cache", c_uint32 * 2),
        ("start", c_uint64),
        ("end", c_uint64),
        ("completed", c_uint64),
        ("device", c_uint32),
        ("context", c_uint32),
        ("stream", c_uint32),
        ("grid", c_int32 * 3),
        ("block", c_int32 * 3),
        ("static_shared", c_int32),
        ("dynamic_shared", c_int32),
        ("local_memory", c_uint32 * 2),
        ("correlation", c_uint32),
        ("grid_id", c_uint64),
        ("name", c_char_p),
        ("reserved_and_queue_times", c_uint64 * 3),
        ("launch_type", c_uint8),
        ("has_carveout", c_uint8),
        ("carveout", c_uint8),
        ("shared_executed", c_uint32),
        ("graph_node", c_uint64),
        ("shared_limit_and_graph", c_uint32 * 2),
        ("access_window", pointer),
        ("channel", c_uint32 * 2),
        ("cluster", c_uint32 * 3),
    )


class TransferActivity(ctypes.Structure):
    """The records of copies and of fills start alike."""

    START = (
        ("kind", c_uint32),
        ("details", c_uint32),
        ("bytes", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
        ("device", c_uint32),
        ("context", c_uint32),
        ("stream", c_uint32),
    )


class _LocalTransfer(TransferActivity):
    _fields_ = (*TransferActivity.START, ("correlation", c_uint32))


class _PeerCopy(TransferActivity):
    _fields_ = (*TransferActivity.START, ("both_ends", c_uint32 * 4), ("correlation", c_uint32))


Activity = KernelActivity | TransferActivity
LAYOUTS: dict[int, type[Activity]] = {
    MEMCPY: _LocalTransfer,
    MEMSET: _LocalTransfer,
    KERNEL: KernelActivity,
    PEER_MEMCPY: _PeerCopy,
}
_Callback = ctypes.CFUNCTYPE(None, pointer, c_uint32, c_uint32, pointer)
_Request = ctypes.CFUNCTYPE(None, POINTER(pointer), POINTER(c_size_t), POINTER(c_size_t))
_Delivery = ctypes.CFUNCTYPE(None, pointer, c_uint32, pointer, c_size_t, c_size_t)


def load_library() -> ctypes.CDLL:
    """It searches by hand, since a worker's environment need hold no package that does."""
    in_use = (each for each in sorted(mapped_libraries()) if "/libcupti.so" in each)
    in_wheels = (
        file for folder in sys.path for file in Path(folder).glob(f"nvidia/*/lib/{_FILES}")
    )
    toolkit = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda")
    in_toolkit = (file for folder in _TOOLKIT_FOLDERS for file in (toolkit / folder).glob(_FILES))
    installed = map(str, [*in_wheels, *_ON_THE_LOADERS_PATH, *in_toolkit])
    fitting = _fitting_name()
    # A copy that is loaded comes first, since a second one in the process would not work.
    for files in in_use, installed:
        for file in sorted(files, key=lambda file: not file.endswith(fitting)):
            with contextlib.suppress(OSError):
                return ctypes.CDLL(file)
    raise CuptiError(f"libcupti was not found: install {PACKAGES}")


def _fitting_name() -> str:
    """Torch may load its own later. Otherwise the newest that the driver runs knows most GPUs."""
    built_for = torch.version.cuda if (torch := sys.modules.get("torch")) else None
    major = int(built_for.partition(".")[0]) if built_for else cuda_driver.release() // 1000
    return "libcupti.so.12" if major == 12 else "libcupti.so.13"


def activity_at(address: int) -> Activity | None:
    """Copies the record. A kernel's name lies outside it, and lasts as long as CUPTI does."""
    # The measured code may have enabled other kinds.
    layout = LAYOUTS.get(c_uint32.from_address(address).value)
    return layout.from_buffer_copy(layout.from_address(address)) if layout else None


class Cupti:
    """A process has only one, since CUPTI has room for one subscriber."""

    def __init__(self, on_callback: Callable[[int, int, int], None]) -> None:
        """`on_callback` gets the domain, the callback's number and the address of its data."""
        self._library = load_library()
        self._subscriber = pointer()
        self._buffers: dict[int, Any] = {}
        self._activities: list[Activity] = []
        # CUPTI keeps only their addresses.
        self._callback = _Callback(lambda _, *event: on_callback(*event))
        self._buffer_callbacks = _Request(self._lend_buffer), _Delivery(self._read_buffer)
        self._call("cuptiSubscribe", byref(self._subscriber), self._callback, None)

    def listen(self, domain: int, callbacks: Iterable[int]) -> None:
        for each in callbacks:
            self._call("cuptiEnableCallback", 1, self._subscriber, domain, each)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Activity]]:
        """Afterwards the list holds all device work that began and ended within the block."""
        self._activities = []
        self._call("cuptiActivityRegisterCallbacks", *self._buffer_callbacks)
        for kind in LAYOUTS:
            self._call("cuptiActivityEnable", kind)
        try:
            yield self._activities
        finally:
            for kind in LAYOUTS:
                self._call("cuptiActivityDisable", kind)
            self._call("cuptiActivityFlushAll", _FORCED)
        dropped = c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        if dropped.value:
            raise CuptiError(f"CUPTI lost {dropped.value} records")

    def _lend_buffer(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (c_uint64 * (_BUFFER_BYTES // 8))()
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _read_buffer(self, context: int, stream: int, address: int, size: int, used: int) -> None:
        record = pointer()
        next_record = self._library.cuptiActivityGetNextRecord
        while next_record(pointer(address), c_size_t(used), byref(record)) == 0:
            assert record.value is not None
            if (activity := activity_at(record.value)) is not None:
                self._activities.append(activity)
        del self._buffers[address]

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = c_char_p()
            self._library.cuptiGetResultString(status, byref(name))
            raise CuptiError(f"{function}: {(name.value or b'error').decode()}")
