"""Follows benchmarks through the "renamed" setting."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kernelwatch.errors import UsageError
from kernelwatch.model.case import Benchmark
from kernelwatch.model.metrics import METRICS, derived_name


class Renames:
    def __init__(self, renamed: Mapping[str, str]) -> None:
        """`renamed` maps old names to new ones, each of a module, a class or a benchmark."""
        self._rules = {
            derived_name(old, metric): derived_name(new, metric)
            for old, new in renamed.items()
            for metric in METRICS
        } | dict(renamed)
        self.current, self.former = functools.cache(self._current), functools.cache(self._former)
        for old, new in renamed.items():
            if old == new:
                raise _cycle([old, new])
            self.current(old)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def _current(self, name: str) -> str:
        path, used = [name], set()
        while old := next((each for each in _owners(name) if self._applies(each, name)), None):
            if old in used:
                raise _cycle(path)
            used.add(old)
            path.append(name := self._rules[old] + name.removeprefix(old))
        return name

    def _former(self, name: str) -> list[str]:
        """Lists every name that leads to this one, the most recent first."""
        names = [name]
        for later in names:
            for old, new in self._rules.items():
                earlier = old + later.removeprefix(new)
                if new in _owners(later) and self._applies(old, earlier) and earlier not in names:
                    names.append(earlier)
        return names[1:]

    def benchmarks(self, benchmarks: Iterable[Benchmark]) -> dict[Benchmark, Benchmark]:
        """Maps each one's current name to it. One whose new name is taken keeps its own."""
        listed = {each.name: each for each in benchmarks}
        names = {name: name for name in listed}
        taken = set(listed)
        for name in listed:
            if (current := self.current(name)) not in taken:
                taken.add(current)
                names[name] = current
        return {
            replace(
                each,
                name=names[name],
                derived_from=names.get(each.derived_from or "", each.derived_from),
            ): each
            for name, each in listed.items()
        }

    def require_distinct(self, benchmarks: Iterable[Benchmark]) -> None:
        """Otherwise the results of two benchmarks would be read as one history."""
        seen: dict[str, str] = {}
        for name in (each.name for each in benchmarks):
            if (other := seen.setdefault(self.current(name), name)) != name:
                raise UsageError(
                    f'"kernelwatch.renamed" in asv.conf.json gives {other} and {name} one name, '
                    "but the suite has both"
                )

    def _applies(self, old: str, name: str) -> bool:
        # Where "norm" became "norm.forward", the new names start like the old ones.
        new = self._rules.get(old)
        return new is not None and not (new.startswith(f"{old}.") and new in _owners(name))


def _owners(name: str) -> list[str]:
    """Returns the name, then those of its class and modules."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _cycle(path: list[str]) -> UsageError:
    return UsageError(f'"kernelwatch.renamed" in asv.conf.json has a cycle: {" -> ".join(path)}')


NO_RENAMES = Renames({})
