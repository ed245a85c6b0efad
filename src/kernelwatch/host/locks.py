"""One run at a time per GPU and per results folder. A lock ends with its process."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout


def _turn(path: Path, what: str, say: Callable[[str], None]) -> AbstractContextManager[object]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Every user's runs share the GPU, and so its lock file.
    lock = FileLock(path, mode=0o666)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run that is using {what}")
        return lock.acquire()


def results_turn(results_dir: Path, say: Callable[[str], None]) -> AbstractContextManager[object]:
    """Take this one first, then the GPU's, so that two runs cannot each hold one."""
    return _turn(results_dir / ".run.lock", str(results_dir), say)


def gpu_turn(uuid: str | None, say: Callable[[str], None]) -> AbstractContextManager[object]:
    if uuid is None:
        return nullcontext()
    # Not TMPDIR, which may differ between the runs.
    folder = Path("/tmp") if Path("/tmp").is_dir() else Path(tempfile.gettempdir())
    return _turn(folder / f"kernelwatch-{uuid}.lock", "this GPU", say)
