"""Ties processes to the one that started them, on Linux."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

GRACE_SECONDS = 10.0  # for an interrupted command to clean up
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def end_with_parent(how: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, how)


def adopt_orphans() -> None:
    """Even a daemon that a build has started then stays within reach."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def kill_descendants() -> None:
    while children := list(_children()):
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _children() -> Iterator[int]:
    """Leaves out those in our own session, such as a filter that carries the connection."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            parent, _, session = map(int, stat.read_bytes().rpartition(b")")[2].split()[1:4])
            if parent == os.getpid() and session != os.getsid(0):
                yield int(stat.parent.name)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
