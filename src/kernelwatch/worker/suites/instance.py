"""What the timers need from a benchmark, whichever framework defined it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from kernelwatch.model.case import Benchmark, Case

Result = TypeVar("Result")
Action = Callable[[], None]


@dataclass(frozen=True)
class Roles:
    """What a call does to the arrays that `setup` made, by their names."""

    written: frozenset[str] = frozenset()
    overwritten: tuple[str, ...] = ()  # it reads these too, so they are restored
    only_written: frozenset[str] = frozenset()
    blank: frozenset[str] = frozenset()  # of those, the ones whose old content means nothing


class Instance(Protocol):
    """A benchmark at one parameter combination, after its own `setup`."""

    call: Callable[[], Any]
    function: Any  # the benchmark's own code, which `call` runs
    roles: Roles

    @property
    def has_check(self) -> bool: ...

    def ignores(self, name: str) -> bool:
        """Says whether `kernelwatch_ignores` lists the name."""

    def attribute(self, name: str) -> Any:
        """Looks at the method, the instance and the module. Returns None if it is unset."""

    def members(self) -> list[tuple[str, Any]]:
        """Lists the attributes of the instance and its class, or a script's variables."""

    def check(self) -> None:
        """Raises if the last call's output is wrong."""

    def run_on_host(self, synchronize: Action | None, restore: Action | None = None) -> Any:
        """Lets the framework measure. Returns a number, or "samples" and "number" in a dict."""

    def teardown(self) -> None:
        """Does nothing the second time."""


InstanceFactory = Callable[[], Instance]


class Loader(Protocol):
    """Loads one part of a suite, its classes or one of its scripts, inside a worker."""

    skip_error: type[Exception]  # the framework's own way to skip a case from anywhere

    def describe(self) -> list[Benchmark]: ...

    def fill_cache(self, benchmark: str, folder: str) -> None:
        """Runs the benchmark's `setup_cache` in `folder`."""

    def factory(self, case: Case, cache_folder: str | None) -> InstanceFactory: ...

    @property
    def shares_inputs(self) -> bool:
        """Says whether all instances of the case that is being measured have the same inputs."""
        return False

    def at_cases(self, first: Case, serve: Callable[[], Case | None]) -> None:
        """Calls `serve` from where each case is defined. It answers, and returns the next case."""
        while serve():
            pass

    def at_call(self, work: Callable[[], Result]) -> Result:
        """Does the work where the latest factory's instances are meant to be called."""
        return work()


class Skipped(Exception):
    """The case does not apply here. The message says why."""


class TooLate(Exception):
    """The process has gone past the point where it could serve the case. A fresh one can."""


class WrongOutput(Exception):
    """The benchmark's `check` failed, or a call did not do all of its work."""


def one_at_a_time(make: InstanceFactory) -> InstanceFactory:
    """As under asv, a `setup` may then count on the `teardown` before it."""
    alive: list[Instance] = []

    def make_next() -> Instance:
        if alive:
            alive.pop().teardown()
        alive.append(make())
        return alive[0]

    return make_next


def verify(instance: Instance) -> None:
    try:
        instance.check()
    except Exception as error:
        raise WrongOutput(f"{type(error).__name__}: {error}".rstrip(": ")) from error
