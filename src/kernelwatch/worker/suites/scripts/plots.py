"""A script's plots, with names for them and their cases that are the same in every process."""

import argparse
import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from kernelwatch.model.scripts import as_name, module_name, stand_in
from kernelwatch.worker.suites.description import by_name, without_addresses
from kernelwatch.worker.suites.paths import as_in_checkout

_PLAIN = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class Plot:
    name: str
    function: Any
    config: Any  # a `triton.testing.Benchmark`
    fixed: dict[str, Any]  # the arguments that all its cases share
    axes: tuple[dict[str, Any], dict[str, Any]]  # the x values and the lines, by name

    @property
    def param_names(self) -> list[str]:
        return ["_".join(self.config.x_names), self.config.line_arg]

    def arguments(self, x_name: str, line_name: str) -> dict[str, Any]:
        names, x = self.config.x_names, self.axes[0][x_name]
        values = x if isinstance(x, list | tuple) else [x] * len(names)
        if len(values) != len(names):
            raise ValueError(f"x_names has {len(names)} names, but the x value is {x_name}")
        line = {self.config.line_arg: self.axes[1][line_name]}
        return dict(zip(names, values, strict=True), **line, **self.fixed)


class Plots:
    """It names plots in the order that the script runs them, so no later one changes a name."""

    def __init__(self, script: str) -> None:
        self._prefix = f"{module_name(script)}.time_"
        self._named: dict[str, Plot | None] = {stand_in(script).name: None}

    def add(self, function: Any, config: Any, extra: Mapping[str, Any]) -> Plot:
        fixed = dict(config.args or {}, **extra)
        name = self._prefix + (as_name(config.plot_name or "") or _name_of(function))
        if (first := self._named.get(name)) is not None:
            others = {key: text_of(value) for key, value in first.fixed.items()}
            own = [f"{k} {text_of(v)}" for k, v in fixed.items() if others.get(k) != text_of(v)]
            if _name_of(function) != _name_of(first.function):
                own.append(_name_of(function))
            name = "_".join([name, *map(as_name, own)])
        numbered = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        name = next(each for each in numbered if each not in self._named)

        xs, lines = list(config.x_vals), list(config.line_vals)
        x_names = [text_of(x[0] if isinstance(x, list | tuple) and len(x) == 1 else x) for x in xs]
        labels = itertools.chain(config.line_names, itertools.repeat(None))
        line_names = [
            repr(label) if label and callable(line) else text_of(line)
            for line, label in zip(lines, labels, strict=False)
        ]
        axes = by_name(x_names, xs), by_name(line_names, lines)
        plot = self._named[name] = Plot(name, function, config, fixed, axes)
        return plot


def text_of(value: Any) -> str:
    """Returns the repr, without what differs from one run or machine to the next."""
    if type(value) in _PLAIN or isinstance(value, PurePath):
        return as_in_checkout(repr(value))
    if type(value) in (list, tuple):
        return f"({', '.join(map(text_of, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(text_of, value)))}}}"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{text_of(k)}: {text_of(v)}' for k, v in value.items())}}}"
    if inspect.isclass(value) or inspect.isroutine(value):
        return _name_of(value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}" if value.shape else text_of(value.item())
    # Command-line options are full of paths.
    return "options" if isinstance(value, argparse.Namespace) else without_addresses(repr(value))


def _name_of(function: Any) -> str:
    return as_name(getattr(function, "__name__", type(function).__name__))
