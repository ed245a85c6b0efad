"""Charges what the process does to one call at a time."""

import contextlib
import functools
import time
from collections.abc import Iterator

import torch

from kernelwatch.model.recording import Cost
from kernelwatch.worker import cuda_driver
from kernelwatch.worker.cuda.call_work import busy_seconds
from kernelwatch.worker.cuda.cupti import Cupti, KernelActivity
from kernelwatch.worker.cuda.symbols import demangled


class Meter:
    def __init__(self) -> None:
        self._cost: Cost | None = None
        self._running = contextlib.ExitStack()

    def charge(self, cost: Cost | None) -> None:
        if cost is not self._cost:
            self._running.close()
            self._cost = cost
            if cost is not None:
                measure = _on_the_gpu if torch.cuda.is_initialized() else _on_the_host
                self._running.enter_context(measure(cost))


def is_capturing() -> bool:
    """Waiting for the GPU would then break the program's graph."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


@contextlib.contextmanager
def _on_the_host(cost: Cost) -> Iterator[None]:
    started = time.perf_counter()
    yield
    cost.host_seconds += time.perf_counter() - started


@contextlib.contextmanager
def _on_the_gpu(cost: Cost) -> Iterator[None]:
    _wait()
    with _cupti().recording() as activities, _on_the_host(cost):
        yield
        _wait()
    # Work that has not ended by now is another thread's.
    own = [each for each in activities if 0 < each.start <= each.end]
    cost.gpu_seconds += busy_seconds(own)
    cost.kernels |= {demangled(a.name.decode()) for a in own if isinstance(a, KernelActivity)}


def _wait() -> None:
    torch.cuda.synchronize()
    # A model may be spread over several GPUs.
    cuda_driver.synchronize()


@functools.cache
def _cupti() -> Cupti:
    return Cupti(on_callback=lambda *_: None)
