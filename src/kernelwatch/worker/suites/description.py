"""Writes the entries of benchmarks.json: asv's own, plus direction, peers and derived series."""

import ast
import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_runner.benchmarks._base import _get_first_attr, _unique_param_ids

from kernelwatch.model.attributes import IGNORES
from kernelwatch.model.case import Benchmark
from kernelwatch.model.limits import MOST_CASES, MOST_PARAMETER_CHARACTERS
from kernelwatch.model.metrics import HOST_TIMED, METRICS, derived_name, is_threshold
from kernelwatch.model.renames import Renames
from kernelwatch.model.source import parsed
from kernelwatch.model.workload import CALLS, sum_entries
from kernelwatch.worker.suites.fingerprint import WithinPackage, fingerprint
from kernelwatch.worker.suites.paths import as_in_checkout

# Part of every benchmark's version. Raise it when a change to the timers moves the numbers, so
# that history starts a new series instead of showing a regression.
TIMING_PROTOCOL = 1

# asv removes an address only from the end of a plain object's repr, and not from partial(f, 64).
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=[>,;])")
_SHARED_WITH_DERIVED = (
    "code",
    "doc",
    "params",
    "param_names",
    "version",
    "peers",
    "rounds",
    "timeout",
)
# They change what is measured without appearing in any method.
_TIMING_ATTRIBUTES = ("mutates", "number", "bytes_moved", "flops", "unit")
_RANK_ATTRIBUTES = ("world_size", "steps", "tokens_per_step")


def owner_of(benchmark: Any) -> Any:
    """Returns the instance that a method benchmark is bound to, or None for a function."""
    source = benchmark._attr_sources[-2]
    return None if source is benchmark.func else source


def attribute_of(benchmark: Any, name: str) -> Any:
    """Looks at the method, the instance and the module, unless the name is not meant for us."""
    return (
        None
        if is_ignored(benchmark, name)
        else _get_first_attr(benchmark._attr_sources, name, None)
    )


def is_ignored(benchmark: Any, name: str) -> bool:
    names = _get_first_attr(benchmark._attr_sources, IGNORES, None) or ()
    return name in ([names] if isinstance(names, str) else names)


def check_of(benchmark: Any) -> Callable[..., Any] | None:
    """Where there is a `time_` benchmark, `check` is about its output and not about a `track_`."""
    owner, module = owner_of(benchmark), benchmark._attr_sources[-1]
    holder = owner if hasattr(owner, "check") else module
    if not (attribute_of(benchmark, "check") and callable(check := getattr(holder, "check", None))):
        return None
    if holder is module and not _is_a_check(module, check, len(benchmark._params)):
        return None
    is_timed = benchmark.type == "time"
    return (
        check if is_timed or not any(n.startswith("time_") for n in dir(owner or module)) else None
    )


@functools.cache
def _is_a_check(module: ModuleType, function: Any, parameters: int) -> bool:
    """A function of that name that the module imports, or calls itself, is only a helper."""
    if not inspect.isfunction(function) or function.__module__ != module.__name__:
        return False
    nodes = ast.walk(parsed(Path(str(module.__file__))))
    if any(isinstance(node, ast.Name) and node.id == "check" for node in nodes):
        return False
    try:
        signature = inspect.signature(function)
        return not signature.parameters or bool(signature.bind(*range(parameters)))
    except TypeError:
        return False


def named_values(benchmark: Any) -> list[dict[str, Any]]:
    """Gives each parameter's values names that are the same in every process."""
    return [by_name(map(_name_of, axis), axis) for axis in benchmark._params]


def by_name(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
    """Equal names are numbered, in asv's way."""
    (unique,) = _unique_param_ids([[_Named(as_in_checkout(name)) for name in names]])
    return dict(zip(unique, values, strict=True))


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _name_of(value: Any) -> str:
    return repr(value) if isinstance(value, str) else without_addresses(repr(value))


class _Named(str):
    __repr__ = str.__str__


def check_size(name: str, params: list[list[str]]) -> None:
    if (cases := math.prod(map(len, params))) > MOST_CASES:
        raise ValueError(f"{name} has {cases:,} cases; the limit is {MOST_CASES:,}")
    if any(len(value) > MOST_PARAMETER_CHARACTERS for axis in params for value in axis):
        raise ValueError(
            f"{name}: a parameter's repr is over {MOST_PARAMETER_CHARACTERS:,} characters"
        )


def describe_all(benchmarks: Iterable[Any], root: Path, renames: Renames) -> list[Benchmark]:
    entries: dict[str, dict[str, Any]] = {}
    cases = 0
    for benchmark in benchmarks:
        if (cases := cases + math.prod(map(len, benchmark._params))) > MOST_CASES:
            raise ValueError(
                f"{benchmark.name} brings the suite to {cases:,} cases; the limit is {MOST_CASES:,}"
            )
        entry, names = _describe(benchmark, root, renames)
        entries[entry["name"]] = entry
        if Benchmark.from_entry(entry).is_timed:
            for each in derived(entry, metrics_for(entry, names)):
                # A method of the same name, written by the user, wins.
                entries.setdefault(each["name"], each)
    for each in list(sum_entries(list(entries.values()))):
        entries.setdefault(each["name"], each)
    return list(map(Benchmark.from_entry, entries.values()))


def _describe(benchmark: Any, root: Path, renames: Renames) -> tuple[dict[str, Any], set[str]]:
    """Returns the entry, and every name that the benchmark's code mentions."""
    attribute = functools.partial(attribute_of, benchmark)
    entry: dict[str, Any] = {
        name: value
        for name, value in vars(benchmark).items()
        if isinstance(value, str | int | float | list | dict) and not name.startswith("_")
    }
    entry["params"] = list(map(list, named_values(benchmark)))
    check_size(benchmark.name, entry["params"])
    owner = owner_of(benchmark)
    functions = [benchmark.func, *benchmark._setups, benchmark._setup_cache]
    fixed = {name: attribute(name) for name in _TIMING_ATTRIBUTES if attribute(name) is not None}
    if not is_ignored(benchmark, "world_size") and _describe_ranks(entry, attribute):
        fixed |= {name: attribute(name) for name in _RANK_ATTRIBUTES if attribute(name) is not None}
    # A method's name is part of its hash, so a renamed one keeps its first name there.
    first, now = (
        n.rpartition(".")[2]
        for n in ([benchmark.name, *renames.former(benchmark.name)][-1], benchmark.name)
    )
    reach = WithinPackage(root.name)
    code_hash, names = fingerprint(functions, type(owner), fixed, reach, {now: first})
    explicit = attribute("version")
    has_version = explicit is not None and not isinstance(explicit, ModuleType)
    entry["version"] = f"{explicit if has_version else code_hash}+p{TIMING_PROTOCOL}"

    docstrings = [type(owner).__doc__ if owner is not None else None, benchmark.func.__doc__]
    if doc := "\n\n".join(inspect.cleandoc(text) for text in docstrings if text):
        entry["doc"] = doc
    entry.pop("rounds", None)
    if rounds := attribute("rounds") or attribute("processes"):
        entry["rounds"] = int(rounds)
    if (direction := attribute("higher_is_better")) is not None:
        entry["higher_is_better"] = bool(direction)
    if (threshold := attribute("threshold")) is not None:
        if not is_threshold(threshold):
            raise ValueError(f"{entry['name']}: threshold must be a fraction such as 0.02")
        entry["threshold"] = threshold
    if check_of(benchmark) is not None:
        entry["has_check"] = True
    if (calls := attribute(CALLS)) is not None and Benchmark.from_entry(entry).is_timed:
        if type(calls) is not int or calls < 1:
            raise ValueError(f"{entry['name']}: {CALLS} must be a whole number, 1 or more")
        entry[CALLS] = [benchmark.func.__module__.partition(".")[2] or root.name, calls]
    if attribute("own_process"):
        entry["own_process"] = True
    if peers := attribute("peers"):
        entry["peers"] = [repr(peer) for peer in ([peers] if isinstance(peers, str) else peers)]
    return entry, names | set(fixed)


def _describe_ranks(entry: dict[str, Any], attribute: Callable[[str], Any]) -> bool:
    """Adds "world_size": a number, or "parameter". False if the benchmark has none."""
    if "world_size" in entry["param_names"]:
        sizes = entry["params"][entry["param_names"].index("world_size")]
        entry["world_size"] = "parameter"
    elif (size := attribute("world_size")) is not None:
        sizes, entry["world_size"] = [repr(size)], size
    else:
        return False
    for text in sizes:
        if not re.fullmatch(r"[1-9]\d*", text):
            raise ValueError(
                f"{entry['name']}: world_size must be a whole number, 1 or more, got {text}"
            )
    return True


def metrics_for(source: dict[str, Any], mentioned: set[str]) -> list[str]:
    return [
        name
        for name, metric in METRICS.items()
        if metric.ranked in (None, "world_size" in source)
        if metric.mentions is None or metric.mentions & mentioned
    ]


def derived(source: dict[str, Any], metrics: Iterable[str]) -> Iterable[dict[str, Any]]:
    for name in metrics:
        metric = METRICS[name]
        entry = {key: source[key] for key in _SHARED_WITH_DERIVED if key in source}
        entry |= {"name": derived_name(source["name"], name), "type": "track", "unit": metric.unit}
        entry |= {"derived_from": source["name"], "metric": name}
        if metric.is_rate:
            entry["higher_is_better"] = True
            if "threshold" in source:
                entry["threshold"] = source["threshold"]
        if metric.tolerance is not None:
            entry["threshold"] = round(metric.tolerance * source.get("threshold", HOST_TIMED), 6)
        yield entry
