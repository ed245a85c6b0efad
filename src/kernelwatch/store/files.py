"""Writes that a kill, a full disk or a second writer cannot leave half done."""

import codecs
import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from kernelwatch.model.limits import check_nesting

Warn = Callable[[str], None]

_FAULTS_NAMED = 3


@contextlib.contextmanager
def replacing_file(path: Path) -> Iterator[IO[bytes]]:
    """Readers see the old file or the new one, never a part of either."""
    if path.exists() and not path.is_file():
        # Such as /dev/stdout or a pipe, which a rename would destroy.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    # Not *.json: asv would read a leftover as a result.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing_file(path) as file:
        file.write(
            content.encode(errors="surrogateescape") if isinstance(content, str) else content
        )


def append_line(path: Path, line: str) -> None:
    """All of the line is added, or none of it."""
    with folder_lock(path.parent), path.open("a+b", buffering=0) as file:
        size = file.tell()
        is_open = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        rest = b"\n" * bool(is_open) + line.encode() + b"\n"
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def folder_lock(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Held around every read-modify-write of a file in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")


def read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def lines_of(content: bytes | None) -> list[bytes]:
    return [line for line in (content or b"").split(b"\n") if line.strip()]


def bare(line: bytes) -> bytes:
    """Without what an editor or a checkout on Windows may have put around it."""
    return line.removeprefix(codecs.BOM_UTF8).strip()


def parse_object(content: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    check_nesting(content)
    try:
        # From bytes, json tells UTF-8 from UTF-16 and drops a byte-order mark.
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from error
    if not isinstance(data, dict):
        raise ValueError("not a JSON object")
    return data


def name_faults(place: object, faults: Iterable[str], warn: Warn) -> None:
    listed = list(faults)
    for fault in listed[:_FAULTS_NAMED]:
        warn(f"{place}{fault}; passed over")
    if len(listed) > _FAULTS_NAMED:
        warn(f"{place}: {len(listed) - _FAULTS_NAMED} more faults passed over")
