"""The folder in which workers keep what they have compiled and tuned, and its size limit."""

import contextlib
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from kernelwatch.errors import UsageError
from kernelwatch.model.limits import MOST_CACHE_BYTES

# Each match is of use without the others.
_ENTRIES = "sides/*", "suites/*", "choices/*", "imports/*", "triton/*", "inductor/*/*"
_SECONDS_BETWEEN_TRIMS = 3600


class Usage(NamedTuple):
    last_used: float
    size: int


def cache_root() -> Path:
    """It lies outside the checkout, which a runner cleans before each job."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelwatch")
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make {root} ({error.strerror}): set XDG_CACHE_HOME") from error
    return root.resolve()


def trim(root: Path, most_bytes: int = MOST_CACHE_BYTES) -> None:
    """Removes what was used least recently. Looking takes long, so it seldom does."""
    stamp = root / "trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
        return
    stamp.touch()
    total, entries = 0, (path for pattern in _ENTRIES for path in root.glob(pattern))
    for usage, path in sorted(((usage_of(path), path) for path in entries), reverse=True):
        if (total := total + usage.size) > most_bytes:
            with contextlib.suppress(OSError):
                # In one step, so that no process finds half of it.
                path.rename(gone := root / f"removed-{os.getpid()}")
                shutil.rmtree(gone) if gone.is_dir() else gone.unlink()


def usage_of(path: Path) -> Usage:
    last_used, size = 0.0, 0
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in files if path.is_dir() else [path]:
        with contextlib.suppress(OSError):
            facts = file.lstat()
            last_used, size = max(last_used, facts.st_atime, facts.st_mtime), size + facts.st_size
    return Usage(last_used, size)
