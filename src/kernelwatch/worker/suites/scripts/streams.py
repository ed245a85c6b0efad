"""Keeps the timers on their own CUDA stream when a script's function chooses another."""

import sys
from collections.abc import Callable
from typing import Any


class HomeStream:
    """The stream that is current when this is made. Without CUDA, it does nothing."""

    def __init__(self) -> None:
        cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
        self._cuda = cuda
        self._home = cuda.current_stream() if cuda and cuda.is_initialized() else None

    def come_back(self) -> Any:
        """Makes it current again. Returns the other stream that was, if any."""
        if self._home is None or (other := self._cuda.current_stream()) == self._home:
            return None
        self._home.wait_stream(other)
        self._cuda.set_stream(self._home)
        return other

    def joined(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Makes our stream current, and keeps the call's own stream in step with it."""
        if (theirs := self.come_back()) is None:
            return call
        cuda, home = self._cuda, self._home
        assert home is not None

        def on_their_stream() -> Any:
            if cuda.is_current_stream_capturing():
                # Between two streams, a graph's replay loses over a microsecond for each call.
                return call()
            theirs.wait_stream(home)
            with cuda.stream(theirs):
                result = call()
            home.wait_stream(theirs)
            return result

        return on_their_stream
