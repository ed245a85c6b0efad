"""How commands end without a traceback."""

import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_LEAST_ROOM = 2**20
CROWDED_OUT = "the GPU's memory ran out while another process used it"
_MACHINE_FAULTS = (
    CROWDED_OUT,
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENFILE, errno.ESTALE)),
    # These are CUDA's words.
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    "is/are busy or unavailable",
    "unsupported display driver / cuda driver combination",
)


class UsageError(Exception):
    """Something the user can fix. The message says what."""


class MachineFault(UsageError):
    """A failure that any commit would have had, and which is therefore not stored."""


def require_sound_machine(complaint: str) -> None:
    """Looks at what a failed build or case has said."""
    faults = [each for each in _MACHINE_FAULTS if each in complaint]
    # A process that cannot write may die without a word.
    if shutil.disk_usage(tempfile.gettempdir()).free < _LEAST_ROOM:
        faults.append(f"{os.strerror(errno.ENOSPC)} in {tempfile.gettempdir()}")
    if faults:
        advice = "The cases that finished are saved: mend it, then run this again"
        raise MachineFault(f"The machine is at fault, not the commit: {faults[0]}. {advice}.")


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
