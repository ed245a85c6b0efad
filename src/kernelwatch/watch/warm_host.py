"""A host that outlasts each save's project, and whose work a new save can call off."""

import contextlib
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager

from kernelwatch.host.host import Host
from kernelwatch.model.build import Build, Environment
from kernelwatch.model.record import System
from kernelwatch.model.tasks import Result, Task


class Replaced(BaseException):
    """A new save has made the measurement pointless."""


class WarmHost(Host):
    """It raises only between tasks, so no exchange with a fork server is ever left half done."""

    def __init__(self, host: Host) -> None:
        self._host, self.is_replaced = host, False

    def run(self, build: Build, tasks: Iterable[Task]) -> Generator[Result, None, None]:
        self._require_current()
        with contextlib.closing(self._host.run(build, tasks)) as results:
            for result in results:
                self._require_current()
                yield result

    def system(self, environment: Environment) -> System:
        return self._host.system(environment)

    def turn(self, environment: Environment) -> AbstractContextManager[None]:
        self._require_current()
        return self._host.turn(environment)

    def require_idle_gpu(self, environment: Environment) -> None:
        self._host.require_idle_gpu(environment)

    def kill_workers(self) -> None:
        self.is_replaced = True
        self._host.kill_workers()

    def forget_builds(self) -> None:
        self.is_replaced = False
        self._host.forget_builds()

    def _require_current(self) -> None:
        if self.is_replaced:
            raise Replaced
