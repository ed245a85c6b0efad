"""Tells how a long command is getting on: as a bar in a terminal, and as lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from kernelwatch.compare.pair import Comparison
from kernelwatch.report.terminal import show


class Progress(contextlib.AbstractContextManager["Progress"]):
    _DECIMALS = 0

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._bar: tqdm[None] | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, message: str) -> None:
        with tqdm.external_write_mode(file=sys.stderr):
            show(f"[{self.seconds:4.{self._DECIMALS}f} s] {message}", sys.stderr)

    def expect(self, measurements: int, stage: str) -> None:
        """Notes that this many are now known to be left. Later stages may add more."""
        if not sys.stderr.isatty():
            self.say(stage)
            return
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, about {remaining} left"
            self._bar = tqdm(total=measurements, bar_format=layout, leave=False, smoothing=0)
        self._bar.total = self._bar.n + measurements
        self._bar.set_description_str(stage)

    def estimate(self, rounds: int, comparisons: Callable[[], Sequence[Comparison]]) -> None:
        """Hears that the gate has new, unconfirmed comparisons. Only a watch shows them."""

    def advance(self) -> None:
        if self._bar is not None:
            # A failure that is tried again was not planned for.
            self._bar.total = max(self._bar.total, self._bar.n + 1)
            self._bar.update()

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
