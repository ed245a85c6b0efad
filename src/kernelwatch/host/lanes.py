"""Runs jobs in threads, whose workers take turns to time."""

import contextlib
import queue
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from kernelwatch.host.host import Job
from kernelwatch.host.turns import Turns
from kernelwatch.model.build import Build
from kernelwatch.model.tasks import Result, Task

_Run = Callable[[Build, Iterable[Task], Turns | None], Generator[Result, None, None]]


def in_lanes(
    run: _Run, jobs: Sequence[Job], most: int
) -> Generator[tuple[int, Result], None, None]:
    """Closing the generator stops the workers."""
    if (count := min(len(jobs), most)) <= 1:
        for index, job in enumerate(jobs):
            with contextlib.closing(run(*job, None)) as results:
                yield from ((index, result) for result in results)
        return
    turns, untaken = Turns(count), enumerate(jobs)
    news = queue.SimpleQueue[tuple[int, Result] | Future[None]]()

    def lane(job: tuple[int, Job] | None) -> None:
        try:
            while job is not None:
                with contextlib.closing(run(*job[1], turns)) as results:
                    for result in results:
                        news.put((job[0], result))
                        turns.require_wanted()
                job = next(untaken, None)
        finally:
            turns.leave()

    with ThreadPoolExecutor(count) as pool:
        try:
            for first in [next(untaken) for _ in range(count)]:
                pool.submit(lane, first).add_done_callback(news.put)
            while count:
                if isinstance(item := news.get(), Future):
                    item.result()
                    count -= 1
                else:
                    yield item
        finally:
            turns.give_up()
