"""Flushes the cache and measures a copy with the driver alone, so in any environment."""

import contextlib
import functools
from collections.abc import Iterator
from ctypes import addressof, byref, c_float, c_size_t, c_uint64, c_void_p

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.cuda_driver import call, on_first_gpu

COPY_BYTES = 2**30
_L2_CACHE_SIZE, _PERSISTING_LIMIT = 38, 6
_L2_MULTIPLE, _THREADS, _BYTES_PER_THREAD = 4, 256, 16
# Evicts by reading: writing would leave dirty lines for the timed code to write back. The buffer
# holds no zero, so the store only keeps the compiler from dropping the load.
READ_ALL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry read_all(.param .u64 buffer) {
    .reg .u32 block, threads, thread, word<4>;
    .reg .u64 address;
    .reg .pred is_zero;
    mov.u32 block, %ctaid.x;
    mov.u32 threads, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 thread, block, threads, thread;
    ld.param.u64 address, [buffer];
    mad.wide.u32 address, thread, 16, address;
    ld.global.v4.u32 {word0, word1, word2, word3}, [address];
    or.b32 word0, word0, word1;
    or.b32 word2, word2, word3;
    or.b32 word0, word0, word2;
    setp.eq.u32 is_zero, word0, 0;
    @is_zero st.global.u32 [address], thread;
    ret;
}
"""


def flush_cache() -> None:
    """Returns when the L2 cache holds nothing of what ran before."""
    with on_first_gpu():
        kernel, blocks, buffer = _reader()
        if persisting_bytes():
            call("cuCtxResetPersistingL2Cache")
        arguments = (c_void_p * 1)(addressof(buffer))
        call("cuLaunchKernel", kernel, blocks, 1, 1, _THREADS, 1, 1, 0, None, arguments, None)
        call("cuCtxSynchronize")


def persisting_bytes() -> int:
    """Says how much of L2 is set aside for lines that stay. Older cards have none."""
    with contextlib.suppress(OSError, AttributeError):
        call("cuCtxGetLimit", byref(size := c_size_t()), _PERSISTING_LIMIT)
        return size.value
    return 0


@functools.cache
def copy_bandwidth() -> float:
    """Measures the bytes read and written per second by a copy far larger than the caches."""
    with on_first_gpu():
        call("cuMemGetInfo_v2", byref(c_size_t()), byref(total := c_size_t()))
        size = min(COPY_BYTES, total.value // 16)
        with _allocated(size) as source, _allocated(size) as target:
            return 2 * size / min(_copy_seconds(target, source, size) for _ in range(5))


@functools.cache
def _reader() -> tuple[c_void_p, int, c_uint64]:
    call("cuModuleLoadData", byref(module := c_void_p()), READ_ALL)
    call("cuModuleGetFunction", byref(kernel := c_void_p()), module, b"read_all")
    per_block = _THREADS * _BYTES_PER_THREAD
    blocks = _L2_MULTIPLE * cuda_driver.attribute(_L2_CACHE_SIZE) // per_block
    return kernel, blocks, _filled(blocks * per_block)


def _filled(size: int) -> c_uint64:
    call("cuMemAlloc_v2", byref(buffer := c_uint64()), c_size_t(size))
    call("cuMemsetD8_v2", buffer, 0x5A, c_size_t(size))
    return buffer


@contextlib.contextmanager
def _allocated(size: int) -> Iterator[c_uint64]:
    buffer = _filled(size)
    try:
        yield buffer
    finally:
        call("cuMemFree_v2", buffer)


def _copy_seconds(target: c_uint64, source: c_uint64, size: int) -> float:
    events = c_void_p(), c_void_p()
    for event in events:
        call("cuEventCreate", byref(event), 0)
        # The first copy keeps the GPU busy while the host queues the one between the events.
        call("cuMemcpyDtoDAsync_v2", target, source, c_size_t(size), None)
        call("cuEventRecord", event, None)
    call("cuCtxSynchronize")
    call("cuEventElapsedTime", byref(milliseconds := c_float()), *events)
    for event in events:
        call("cuEventDestroy_v2", event)
    return milliseconds.value / 1e3
