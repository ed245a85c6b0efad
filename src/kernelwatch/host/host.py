"""The one way to a machine that measures."""

import itertools
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Protocol

from kernelwatch.errors import UsageError
from kernelwatch.model.build import Build, Environment
from kernelwatch.model.case import Case
from kernelwatch.model.record import System
from kernelwatch.model.tasks import Result, Task

Job = tuple[Build, Sequence[Task]]


class Host(Protocol):
    def run(self, build: Build, tasks: Iterable[Task]) -> Generator[Result, None, None]:
        """Answers the tasks in a fresh worker, and replaces that worker if it can go no further.

        A task is taken only once the result before it has been read. In between, the worker waits,
        until the tasks run out or the generator is closed. Threads may each have a run.
        """

    def run_together(self, jobs: Sequence[Job]) -> Generator[tuple[int, Result], None, None]:
        """Runs the jobs side by side, and yields each result with the index of its job.

        Whatever is timed still has the machine to itself. The jobs do share its memory and its
        files, so a failure may not be the task's own.
        """

    def lanes(self, environment: Environment) -> int:
        """Says how many jobs that time cases have room beside each other."""

    def system(self, environment: Environment) -> System:
        """Says what the environment measures on. A GPU that it cannot use does not count."""

    def turn(self, environment: Environment) -> AbstractContextManager[None]:
        """Waits until no other command has the environment's GPU, and keeps them from it."""

    def require_idle_gpu(self, environment: Environment) -> None:
        """Raises GpuBusy if any process is using the environment's GPU."""

    def cancel(self) -> None:
        """Kills the workers, and makes each run raise Cancelled. Another thread may call this."""

    def start_over(self) -> None:
        """Takes tasks again, and reads the checkout anew. Its fork servers stay warm."""


class Cancelled(BaseException):
    """It is raised only between tasks, so no exchange with a fork server is left half done."""


class GpuBusy(UsageError):
    def __init__(self, others: int) -> None:
        users = "another process" if others == 1 else f"{others} other processes"
        super().__init__(f"the GPU is in use by {users}; nvidia-smi lists what runs there")


def answers(
    host: Host, build: Build, tasks: Iterable[tuple[Case, Task]]
) -> Generator[tuple[Case, Result], None, None]:
    """Runs the tasks like `Host.run`, and pairs each result with the case that it was for."""
    for_the_host, for_us = itertools.tee(tasks)
    with closing(host.run(build, (task for _, task in for_the_host))) as results:
        for result in results:
            yield next(for_us)[0], result


def answers_together(
    host: Host, jobs: Sequence[tuple[Build, Sequence[tuple[Case, Task]]]]
) -> Generator[tuple[int, Case, Result], None, None]:
    """Runs the jobs like `Host.run_together`, and adds the case that each result was for."""
    plain = [(build, [task for _, task in tasks]) for build, tasks in jobs]
    unanswered = [iter(tasks) for _, tasks in jobs]
    with closing(host.run_together(plain)) as results:
        for index, result in results:
            yield index, next(unanswered[index])[0], result
