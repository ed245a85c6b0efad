"""A process that imports the slow libraries once and forks fresh workers on demand.

It never initialises CUDA or imports measured code, so each worker has a context of its own and
one server serves every commit. When the host dies, however it dies, the server sees its
socket close and kills the workers with all their children.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from kernelwatch.worker import cuda_driver
from kernelwatch.worker.libraries import installed
from kernelwatch.worker.messages import Imports
from kernelwatch.worker.preloading import loads

# Each needs two of the 253 descriptors that Linux lets one message carry.
MOST_WORKERS = 126
_PR_SET_PDEATHSIG = 1


def serve(control: Connection, work: Callable[[Connection], None]) -> None:
    """An order is None to start a group of workers, the workers to stop, or more to import."""
    living: set[int] = set()
    gc.disable()  # Collecting takes a quarter of the time to import torch.
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            modules, measured = control.recv()
            control.send(_preload(modules or [], measured))
            if modules is not None:
                # A bare server stays small, for the benchmarks that measure their whole process.
                installed()
            gc.freeze()
            while True:
                _wait_for_order(control, living)
                if (order := control.recv()) is None:
                    control.send(_start(control, work, living))
                elif isinstance(order, Imports):
                    refusal = loads.preload(order, measured)
                    _hash_triton()
                    gc.freeze()
                    control.send(refusal)
                else:
                    living.difference_update(order)
                    control.send(_stop(order))
    finally:
        _stop(list(living))


def _start(control: Connection, work: Callable[[Connection], None], living: set[int]) -> list[int]:
    with socket.socket(fileno=os.dup(control.fileno())) as channel:
        descriptors = socket.recv_fds(channel, 1, 2 * MOST_WORKERS)[1]
    # Or each worker would print again what a library has.
    sys.stdout.flush()
    workers = []
    while descriptors:
        jobs, log, *descriptors = descriptors
        if (worker := loads.fork()) == 0:
            control.close()
            for descriptor in descriptors:
                os.close(descriptor)
            _become_worker(work, jobs, log)
        os.close(jobs)
        os.close(log)
        workers.append(worker)
        living.add(worker)
    return workers


def _preload(modules: list[str], measured: list[str]) -> str | None:
    """Returns the first module that a fork cannot inherit, if any."""
    for module in modules:
        # A missing or broken library is for the cases that need it to report.
        with contextlib.suppress(Exception):
            loads.import_named(module)
        _hash_triton()
        if cuda_driver.is_initialised() or any(package in sys.modules for package in measured):
            return module
    return None


def _hash_triton() -> None:
    """Hashing all of Triton would cost each worker's first launch half a second."""
    if sys.modules.get("triton") is not None:
        with contextlib.suppress(Exception):
            importlib.import_module("triton.runtime.cache").triton_key()


def _become_worker(work: Callable[[Connection], None], jobs: int, log: int) -> NoReturn:
    try:
        gc.enable()
        os.setsid()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        work(Connection(jobs))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait_for_order(control: Connection, living: set[int]) -> None:
    while not control.poll(0.25):
        for worker in living:
            if os.waitid(os.P_PID, worker, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                # Its children hold its socket open, which would hide the death.
                _kill(worker)


def _stop(workers: list[int]) -> list[int]:
    """Returns their exit codes."""
    for worker in workers:
        _kill(worker)
    return [os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) for worker in workers]


def _kill(worker: int) -> None:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(worker, signal.SIGKILL)
