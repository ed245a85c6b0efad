"""Ends a piece of work at a deadline, as Ctrl-C would. That loses only the case in progress."""

import contextlib
import signal
import time
from collections.abc import Iterator

# The timer takes no infinity.
_LONGEST_SECONDS = 365 * 86400


class OutOfTime(KeyboardInterrupt):
    pass


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    """Raises OutOfTime within the block once `time.monotonic()` reaches the deadline."""
    if (seconds := deadline - time.monotonic()) <= 0:
        raise OutOfTime
    is_late = False

    def interrupt(*_: object) -> None:
        nonlocal is_late
        is_late = True
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST_SECONDS))
        yield
    except KeyboardInterrupt:
        # The gate catches an interrupt, and its caller raises a plain one.
        if is_late:
            raise OutOfTime from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
