"""One run at a time per GPU and per results folder. A lock ends with its process."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout


@contextlib.contextmanager
def _turn(path: Path, what: str, say: Callable[[str], None]) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Every user's runs share the GPU, and so its lock file.
    lock = FileLock(path, mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run that is using {what}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def results_turn(
    results_dir: Path, say: Callable[[str], None]
) -> contextlib.AbstractContextManager[None]:
    """Take this one first, then the GPU's, so that two runs cannot each hold one."""
    return _turn(results_dir / ".run.lock", str(results_dir), say)


def gpu_turn(
    uuid: str | None, say: Callable[[str], None]
) -> contextlib.AbstractContextManager[None]:
    if uuid is None:
        return contextlib.nullcontext()
    # Not TMPDIR, which may differ between the runs.
    folder = Path("/tmp") if Path("/tmp").is_dir() else Path(tempfile.gettempdir())
    return _turn(folder / f"kernelwatch-{uuid}.lock", "this GPU", say)
