"""Lets several workers prepare side by side, and gives each the machine to itself while it times.

A turn begins once every lane waits for one or has ended. Those that wait are served one after the
other, and then all go on together.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator


class GivenUp(Exception):
    """Nobody wants the lanes' results any more."""


class Turns:
    def __init__(self, lanes: int) -> None:
        """Each lane is a thread, which counts as busy from now until it leaves."""
        self._changed = threading.Condition()
        self._busy, self._is_given_up = lanes, False
        self._waiting: deque[object] = deque()
        self._served: list[object] = []

    def leave(self) -> None:
        with self._changed:
            self._busy -= 1
            self._changed.notify_all()

    def give_up(self) -> None:
        with self._changed:
            self._is_given_up = True
            self._changed.notify_all()

    def require_wanted(self) -> None:
        if self._is_given_up:
            raise GivenUp

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._changed:
            self._waiting.append(ticket := object())
            self.leave()
            self._changed.wait_for(
                lambda: self._is_given_up or (not self._busy and self._waiting[0] is ticket)
            )
            self.require_wanted()
        try:
            yield
        finally:
            with self._changed:
                self._served.append(self._waiting.popleft())
                if not self._waiting:
                    self._busy, self._served = len(self._served), []
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_given_up or ticket not in self._served)
