"""Runs asv and `bisect` as commands that end at a deadline, or with this process."""

import ctypes
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelwatch.model.case import Series

_PR_SET_PDEATHSIG = 1


class Commands:
    def __init__(self, config: Path | None, environment: str | None) -> None:
        self._options = [f"--config={config.absolute()}"] if config else []
        self._options += [f"--environment={environment}"] if environment else []

    def run(self, commit: str, series: Iterable[Series] = ()) -> list[str]:
        return self._command("asv", "run", f"{commit}^!", series=series)

    def discover(self, commit: str) -> list[str]:
        """Writes benchmarks.json and machine.json, and measures nothing."""
        return [*self.run(commit), "--bench=just-discover"]

    def bisect(self, good: str, bad: str, series: Iterable[Series]) -> list[str]:
        return self._command("kernelwatch", "bisect", good, bad, series=series)

    def _command(self, *words: str, series: Iterable[Series]) -> list[str]:
        selection = [f"--bench=^{re.escape(each.name)}$" for each in series]
        return [sys.executable, "-m", *words, *self._options, *selection]


def run_until(command: Sequence[str], deadline: float = math.inf, **environ: str) -> int | None:
    """The exit code, or None if `time.monotonic()` reached the deadline first."""
    sys.stdout.flush()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    try:
        # At the deadline the child is killed, which loses no more than the case in progress.
        return subprocess.run(
            command,
            env=os.environ | environ,
            stdin=subprocess.DEVNULL,
            timeout=None if math.isinf(deadline) else deadline - time.monotonic(),
            preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
        ).returncode
    except subprocess.TimeoutExpired:
        return None
