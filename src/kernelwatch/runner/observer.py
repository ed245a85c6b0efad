"""How a command follows its runner, to show progress or to save results."""

import contextlib
from collections.abc import Iterator

from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.tasks import Result


class Observer:
    """This one ignores everything."""

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        """Surrounds a round, together with any signing that follows it."""
        yield

    def measured(self, build: Build, case: Case, result: Result) -> None:
        """Hears of each process of a case, once the samples have it."""

    def signed(self, build: Build, case: Case) -> None:
        """Hears that a case's record has got its signature, or the reason why it has none."""
