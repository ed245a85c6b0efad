"""Writes that a kill, a full disk or a second writer cannot leave half done."""

import codecs
import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from filelock import FileLock, Timeout

from kernelwatch.errors import UsageError
from kernelwatch.model.limits import check_nesting

T = TypeVar("T")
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
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with replacing_file(path) as file:
        file.write(data)


def append_line(path: Path, line: str) -> None:
    """All of the line is added, or none of it."""
    with folder_lock(path.parent), path.open("a+b", buffering=0) as file:
        size = file.tell()
        rest = line.encode() + b"\n"
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            rest = b"\n" + rest
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def folder_lock(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Returns the lock to hold around every read-modify-write of a file in `folder`."""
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
    """Strips what an editor or a checkout on Windows may have put around the line."""
    return line.removeprefix(codecs.BOM_UTF8).strip()


def parse_object(content: bytes) -> dict[str, Any]:
    """Raises ValueError unless the content is a JSON object."""
    check_nesting(content)
    try:
        # From bytes, json tells UTF-8 from UTF-16 and drops a byte-order mark.
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from error
    if not isinstance(data, dict):
        raise ValueError("not a JSON object")
    return data


def parse_lines(
    path: Path, content: bytes | None, parse: Callable[[bytes], T], warn: Warn
) -> list[T]:
    """Names and passes over each line for which `parse` raises ValueError."""
    parsed, faults = [], []
    for number, line in enumerate((content or b"").split(b"\n"), 1):
        try:
            if line.strip():
                parsed.append(parse(line))
        except (ValueError, msgspec.ValidationError) as error:
            faults.append(f", line {number}: {error}")
    name_faults(path, faults, warn)
    return parsed


def name_faults(place: object, faults: Sequence[str], warn: Warn) -> None:
    for fault in faults[:_FAULTS_NAMED]:
        warn(f"{place}{fault}; passed over")
    if len(faults) > _FAULTS_NAMED:
        warn(f"{place}: {len(faults) - _FAULTS_NAMED} more faults passed over")


@contextlib.contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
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
