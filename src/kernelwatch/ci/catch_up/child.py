"""Runs a command that ends at a deadline, or with this process."""

import ctypes
import math
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

_PR_SET_PDEATHSIG = 1


def run_until(command: Sequence[str], deadline: float = math.inf) -> int | None:
    """The exit code, or None if `time.monotonic()` reached the deadline first."""
    sys.stdout.flush()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    try:
        # At the deadline the child is killed, which loses no more than the case in progress.
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            timeout=None if math.isinf(deadline) else deadline - time.monotonic(),
            preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
        ).returncode
    except subprocess.TimeoutExpired:
        return None
