"""The closure that a plot's function gives to `do_bench`, as an `Instance`."""

import contextlib
import functools
import itertools
import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark

from kernelwatch.worker.suites.asv_classes import run_on_host
from kernelwatch.worker.suites.instance import Action, Instance, Result, Roles, Skipped
from kernelwatch.worker.suites.scripts.execution import Execution, OnClosure
from kernelwatch.worker.suites.scripts.streams import HomeStream
from kernelwatch.worker.suites.scripts.surroundings import Surroundings


class _Enough(BaseException):
    """Ends a call of the function, past any `except Exception` of its own."""


class Closures:
    """The instances of one case. Each comes from a call of the function, with inputs of its own."""

    def __init__(
        self, execution: Execution, function: Callable[[], Any], overrides: Mapping[str, Any]
    ) -> None:
        self._execution, self._function, self._overrides = execution, function, overrides
        self._unused: list[Instance] = []
        self._stream, self._surroundings = HomeStream(), Surroundings()

    def make(self) -> Instance:
        def take(given: dict[str, Any], caller: FrameType) -> float:
            if not self._unused:
                self._unused.append(self._instance(given, caller))
            raise _Enough

        if not self._unused:
            with self._surroundings.for_another_call():
                self._call(take)
        if not self._unused:
            raise RuntimeError("the function calls do_bench only now and then")
        return self._unused.pop()

    def at_do_bench(
        self, work: Callable[[], Result], seconds_of: Callable[[Result], float | None]
    ) -> tuple[Result, float | None]:
        """Works while the function waits. If that gives a time, adds what it makes of it."""
        results: list[Result] = []
        faults: list[BaseException] = []
        timed: list[object] = []

        def answer(given: dict[str, Any], caller: FrameType) -> float:
            if not timed:
                timed.append(given["fn"])
                try:
                    self._unused.append(self._instance(given, caller))
                    with self._answering(None):
                        results.append(work())
                except (Exception, SystemExit) as error:
                    faults.append(error)
                self._unused.clear()
            elif given["fn"] is not timed[0]:
                faults.append(ValueError("the function times more than one closure for a case"))
            if faults or (seconds := seconds_of(results[0])) is None:
                raise _Enough
            return 1e3 * seconds

        try:
            returned = self._call(answer)
        except Exception:
            # It may have caught `_Enough` after all, and then missed its time.
            if not faults and not (results and seconds_of(results[0]) is None):
                raise
            returned = None
        if faults:
            raise faults[0]
        if not results:
            raise Skipped("the function calls neither do_bench nor do_bench_cudagraph")
        return results[0], _as_metric(returned)

    def metric_at(self, milliseconds: float) -> float | None:
        """Returns what the function makes of this time. Its closure is never called."""
        return _as_metric(self._call(lambda *_: milliseconds))

    def _call(self, on_closure: OnClosure) -> Any:
        self._stream, returned = HomeStream(), None
        with self._answering(on_closure), contextlib.suppress(_Enough):
            returned = self._function()
        self._stream.come_back()
        return returned

    def _instance(self, given: Mapping[str, Any], caller: FrameType) -> Instance:
        instance = _Closure(given, caller, self._overrides)
        instance.call = self._stream.joined(instance.call)
        return instance

    @contextlib.contextmanager
    def _answering(self, on_closure: OnClosure | None) -> Iterator[None]:
        before, self._execution.on_closure = self._execution.on_closure, on_closure
        try:
            yield
        finally:
            self._execution.on_closure = before


class _Closure:
    has_check = False

    def __init__(
        self, given: Mapping[str, Any], caller: FrameType, overrides: Mapping[str, Any]
    ) -> None:
        closure, self._overrides = given["fn"], overrides
        self.call: Callable[[], Any] = closure
        self.function, self.roles = closure, Roles()
        if given.get("grad_to_none") is not None:
            self.call = functools.partial(_without_gradients, closure, list(given["grad_to_none"]))
        # A closure may know a tensor by its address alone, so all variables must stay alive.
        frames = (frame for frame, _ in traceback.walk_stack(caller))
        theirs = itertools.takewhile(lambda frame: frame.f_globals is not globals(), frames)
        self._variables = [item for frame in theirs for item in frame.f_locals.items()]
        scope = getattr(closure, "__globals__", {})
        named = closure.__code__.co_names if scope else ()
        self._variables += [(name, scope[name]) for name in named if name in scope]

    def attribute(self, name: str) -> Any:
        return None

    def ignores(self, name: str) -> bool:
        return False

    def members(self) -> list[tuple[str, Any]]:
        return self._variables

    def check(self) -> None:
        pass

    def run_on_host(self, synchronize: Action | None, restore: Action | None = None) -> Any:
        benchmark = TimeBenchmark(
            "closure", _placeholder, [type("Given", (), dict(self._overrides))]
        )
        benchmark.func = self.call
        # As `do_bench` does: the first call may compile.
        self.call()
        return run_on_host(benchmark, synchronize, restore)

    def teardown(self) -> None:
        self.call, self.function, self._variables = _placeholder, _placeholder, []


def _without_gradients(closure: Callable[[], Any], tensors: list[Any]) -> Any:
    for tensor in tensors:
        tensor.grad = None
    return closure()


def _placeholder() -> None:
    """asv reads a benchmark's source, which not every closure has."""


def _as_metric(returned: Any) -> float | None:
    """As Triton's plot does, it takes the number, or the first of three."""
    with contextlib.suppress(TypeError, ValueError):
        returned, _, _ = returned
    try:
        return number if math.isfinite(number := float(returned)) else None
    except (TypeError, ValueError):
        return None
