"""How commands end without a traceback."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path


class UsageError(Exception):
    """Something the user can fix. The message says what."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


@contextlib.contextmanager
def no_room_as_usage_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "The cases that finished are saved: make room, then run this again"
        raise UsageError(f"Cannot write: {error.strerror}. {advice}.") from error


def drop_output() -> None:
    """Once a reader such as `head` has left, Python would otherwise complain again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
