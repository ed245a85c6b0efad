"""Replaces a folder only once its successor is complete."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kernelwatch.errors import UsageError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `target` unless an error is raised."""
    # Beside the target, because a rename cannot leave its file system.
    workspace = target.with_name(f".{target.name}.publishing")
    workspace.mkdir(parents=True, exist_ok=True)
    draft, previous = workspace / "draft", workspace / "previous"
    lock = FileLock(workspace / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another publish is writing {target}.") from None
    try:
        # A publish that was killed may have left either of them.
        _restore(previous, target)
        for leftover in (draft, previous):
            shutil.rmtree(leftover, ignore_errors=True)
        draft.mkdir()
        yield draft
        if target.exists():
            target.rename(previous)
        draft.rename(target)
    finally:
        _restore(previous, target)
        shutil.rmtree(workspace, ignore_errors=True)
        lock.release()


def _restore(previous: Path, target: Path) -> None:
    if previous.exists() and not target.exists():
        previous.rename(target)
