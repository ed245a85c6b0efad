"""How commands end without a traceback."""

import os
import sys


class UsageError(Exception):
    """Something the user can fix. The message says what."""


def drop_output() -> None:
    """After the reader, such as `head`, has left. Python would complain once more at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
