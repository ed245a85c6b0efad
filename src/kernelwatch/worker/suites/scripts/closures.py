"""What a program gives to its timer, as instances."""

import contextlib
import functools
import itertools
import math
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from asv_runner.benchmarks.time import TimeBenchmark

from kernelwatch.worker.arrays import held_arrays
from kernelwatch.worker.outputs.values import Values
from kernelwatch.worker.suites.asv_classes import run_on_host
from kernelwatch.worker.suites.instance import Action, Instance, Result, Roles, Skipped
from kernelwatch.worker.suites.scripts.calls import Call, reached_by
from kernelwatch.worker.suites.scripts.execution import Execution
from kernelwatch.worker.suites.scripts.steps import steps_of
from kernelwatch.worker.suites.scripts.streams import HomeStream
from kernelwatch.worker.suites.scripts.surroundings import Surroundings, can_be_left
from kernelwatch.worker.suites.scripts.timers import MADE_UP_MILLISECONDS, Given, OnCall


class _Enough(BaseException):
    """Ends a call of the function, past any `except Exception` of its own."""


class Closures:
    """The instances of one case. Each comes from a call of the function, with inputs of its own."""

    def __init__(
        self,
        execution: Execution,
        function: Callable[[], Any],
        overrides: Mapping[str, Any],
        is_the_case: Callable[[Given, FrameType], bool] = lambda *_: True,
    ) -> None:
        self._execution, self._function, self._overrides = execution, function, overrides
        self._is_the_case = is_the_case
        self._unused: list[Instance] = []
        self._heeded: int | None = None  # which call of the timer is the case, if there are several
        self._calls = 0  # of the timer, when the function last ran to its end
        self._stream, self._surroundings = HomeStream(), Surroundings()
        self._only: OneClosure | None = None  # if another call could undo this one's settings

    @property
    def shares_inputs(self) -> bool:
        return self._only is not None

    @classmethod
    def like(
        cls, call: Call, execution: Execution, overrides: Mapping[str, Any]
    ) -> "Closures | None":
        """Returns None unless a trial gives the same case, with like arrays elsewhere."""

        def is_the_case(given: Given, caller: FrameType) -> bool:
            again = execution.call(given, caller, call.steps[: call.origin])
            if [step.nodes for step in again.steps] != [step.nodes for step in call.steps]:
                return False
            return is_proven or _is_a_copy(again, call)

        closures, is_proven = cls(execution, call.make_again, overrides, is_the_case), False
        if call.maker is not None:
            with contextlib.suppress(Exception):
                closures._unused.append(closures.make())
                is_proven = True
        return closures if is_proven else None

    def make(self) -> Instance:
        def take(given: Given, caller: FrameType) -> float:
            if not self._unused:
                if not self._is_the_case(given, caller):
                    return MADE_UP_MILLISECONDS
                self._unused.append(self._instance(given, caller))
            raise _Enough

        if self._only:
            return self._only.make()
        if not self._unused:
            with self._surroundings.for_another_call():
                self._call(take)
        if not self._unused:
            raise RuntimeError("the function calls its timer only now and then")
        return self._unused.pop()

    def at_timer(
        self, work: Callable[[], Result], seconds_of: Callable[[Result], float | None]
    ) -> tuple[Result, float | None]:
        """Works while the function waits. If that gives a time, adds what it makes of it."""
        results: list[Result] = []
        faults: list[BaseException] = []
        timed: list[Given] = []
        # The call that follows will say what is wrong.
        with contextlib.suppress(Exception, SystemExit):
            self._heeded = self._only_heeded()

        def answer(given: Given, caller: FrameType) -> float:
            if not timed:
                timed.append(given)
                try:
                    if can_be_left(steps_of(reversed(_frames_up_from(caller)))):
                        self._unused.append(self._instance(given, caller))
                    else:
                        self._only = OneClosure(
                            self._execution.call(given, caller), self._overrides
                        )
                    with self._execution.answering(None):
                        results.append(work())
                except (Exception, SystemExit) as error:
                    faults.append(error)
                self._unused.clear()
            elif given.function is not timed[0].function:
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
            raise Skipped("the function calls no timer")
        return results[0], _as_metric(returned) if timed[0].hears_the_answer else None

    def _only_heeded(self) -> int | None:
        """A function may call its timer several times, and make its number from just one answer."""
        usual = self.metric_at(MADE_UP_MILLISECONDS)
        positions = range(self._calls if self._calls > 1 and usual is not None else 0)
        heeded = [at for at in positions if self.metric_at(2.0, at) not in (usual, None)]
        return heeded[0] if len(heeded) == 1 else None

    def metric_at(self, milliseconds: float, only: int | None = None) -> float | None:
        """Returns what the function makes of this time. Its closure is never called."""

        def answer(given: Given, caller: FrameType) -> float:
            if not given.hears_the_answer:
                raise _Enough
            return milliseconds

        return _as_metric(self._call(answer, only))

    def _call(self, on_call: OnCall, only: int | None = None) -> Any:
        def answer(given: Given, caller: FrameType) -> float:
            return (
                on_call(given, caller) if position in (None, next(calls)) else MADE_UP_MILLISECONDS
            )

        position, calls = self._heeded if only is None else only, itertools.count()
        self._stream, returned = HomeStream(), None
        with self._execution.answering(answer), contextlib.suppress(_Enough):
            returned, self._calls = self._function(), next(calls)
        self._stream.come_back()
        return returned

    def _instance(self, given: Given, caller: FrameType) -> Instance:
        # A closure may know a tensor by its address alone, so all variables must stay alive.
        variables = [item for frame in _frames_up_from(caller) for item in frame.f_locals.items()]
        instance = _Closure(given, variables, self._overrides)
        instance.call = self._stream.joined(instance.call)
        return instance


class OneClosure:
    """The instances of a case whose inputs cannot be made again. They all have the same."""

    shares_inputs = True

    def __init__(self, call: Call, overrides: Mapping[str, Any]) -> None:
        self._given, self._overrides = call.given, overrides
        # Other variables may be left over from earlier cases, but a graph's replay shows no arrays.
        steps = [] if call.arrays else call.steps[call.origin :]
        self._variables = [item for step in steps for item in step.variables.items()]
        self._latest: Instance | None = None
        self._originals: dict[str, tuple[Values, Values]] = {}

    def make(self) -> Instance:
        instance = _Closure(self._given, self._variables, self._overrides)
        # The audit has found these with the instance before, and has put them back.
        if written := self._latest and self._latest.roles.written - self._originals.keys():
            arrays = {k: Values.of(v) for k, v in held_arrays(instance).items() if k in written}
            self._originals |= {k: (v, v.copy()) for k, v in arrays.items() if v and v.is_writable}
        self.restore()
        self._latest = instance
        return instance

    def restore(self) -> None:
        for array, original in self._originals.values():
            array.assign(original)


def _frames_up_from(caller: FrameType) -> list[FrameType]:
    """Goes as far as the function that we have called."""
    frames = (frame for frame, _ in traceback.walk_stack(caller))
    ours = globals(), Call.make_again.__globals__
    return list(itertools.takewhile(lambda f: all(f.f_globals is not o for o in ours), frames))


def _is_a_copy(again: Call, call: Call) -> bool:
    def kinds(each: Call) -> list[object]:
        facts = "dtype", "shape", "requires_grad"
        return [[getattr(array, fact, None) for fact in facts] for array in each.arrays.values()]

    def memory(each: Call) -> set[int]:
        return {values.memory for values in map(Values.of, each.arrays.values()) if values}

    is_alike = again.name == call.name and kinds(again) == kinds(call)
    return is_alike and memory(again).isdisjoint(memory(call))


class _Closure:
    has_check = False

    def __init__(
        self, given: Given, variables: list[tuple[str, Any]], overrides: Mapping[str, Any]
    ) -> None:
        self.function, self.roles, self._overrides = given.function, Roles(), overrides
        self.call: Callable[[], Any] = given.function
        if given.arguments or given.keywords:
            self.call = functools.partial(given.function, *given.arguments, **given.keywords)
        if given.grad_to_none is not None:
            self.call = functools.partial(_without_gradients, self.call, list(given.grad_to_none))
        self._variables = variables + reached_by(given)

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
