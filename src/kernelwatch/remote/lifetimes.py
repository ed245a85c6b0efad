"""Ties processes to the one that started them, on Linux."""

import contextlib
import ctypes
import os
import signal
import sys
from pathlib import Path

GRACE_SECONDS = 10.0  # for an interrupted command to clean up
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def end_with_parent(how: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, how)


def adopt_orphans() -> None:
    """Even a daemon that a build has started then stays within reach."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
            os.wait()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
