"""The files that a build's workers share: what `setup_cache` made, and the placed suite."""

import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark
from kernelwatch.model.limits import TRIES
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.worker.messages import Call


class BuildFiles:
    def __init__(self) -> None:
        self._caches: dict[str, str | NoAnswer] = {}
        self._tries: Counter[str] = Counter()
        self._asked_by: dict[str, object] = {}
        self.placed: dict[bool, Build] = {}  # with the checkout's scripts, and with its own

    def setup_cache(
        self, benchmark: Benchmark, call: Callable[[Call, float], Any], asker: object
    ) -> str | NoAnswer | None:
        """Returns the folder that the benchmark's `setup_cache` has filled, if it has one.

        A new asker tries a failure again, but only a few times, however many cases share it.
        """
        if (key := benchmark.setup_cache_key) is None:
            return None
        is_retry = isinstance(self._caches.get(key), Failure) and self._asked_by[key] is not asker
        if key not in self._caches or (is_retry and self._tries[key] < TRIES):
            self._tries[key] += 1
            self._asked_by[key] = asker
            self._caches[key] = folder = tempfile.mkdtemp(dir=self._folder.name)
            timeout = benchmark.setup_cache_timeout or benchmark.timeout
            if problem := call(Call("fill_cache", (benchmark.name, folder)), timeout):
                self._caches[key] = replace(problem, reason=f"setup_cache: {problem.reason}")
        return self._caches[key]

    def close(self) -> None:
        if "_folder" in vars(self):
            self._folder.cleanup()

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="kernelwatch-build-")
