"""Writes that a kill, a full disk or a second writer cannot leave half done."""

import os
import uuid
from contextlib import AbstractContextManager
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part of either."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not *.json: asv would read a leftover as a result.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def folder_lock(folder: Path) -> AbstractContextManager[object]:
    """Held around every read-modify-write of a file in `folder`."""
    # Imported here: workers load this module, in environments that may lack it.
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")
