"""Writes the entries of benchmarks.json: asv's own, plus direction, peers and derived series."""

import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from asv_runner.benchmarks._base import _get_first_attr

from kernelwatch.config.settings import is_threshold
from kernelwatch.model.messages import TIMING_PROTOCOL
from kernelwatch.model.metrics import HOST_TIMED, METRICS
from kernelwatch.worker.suites.fingerprint import fingerprint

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
    """The instance that a method benchmark is bound to; None for a function."""
    source = benchmark._attr_sources[-2]
    return None if source is benchmark.func else source


def describe_all(benchmarks: Iterable[Any], root: Path) -> list[dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for benchmark in benchmarks:
        entry, names = _describe(benchmark, root)
        entries[entry["name"]] = entry
        if entry["type"] == "time" and not benchmark.name.rpartition(".")[2].startswith("timeraw"):
            for derived in _derived(entry, names):
                # A method of the same name, written by the user, wins.
                entries.setdefault(derived["name"], derived)
    return list(entries.values())


def _describe(benchmark: Any, root: Path) -> tuple[dict[str, Any], set[str]]:
    """The entry, and every name that the benchmark's code mentions."""

    def attribute(name: str) -> Any:
        return _get_first_attr(benchmark._attr_sources, name, None)

    entry = {
        name: value
        for name, value in vars(benchmark).items()
        if isinstance(value, str | int | float | list | dict) and not name.startswith("_")
    }
    owner = owner_of(benchmark)
    functions = [benchmark.func, *benchmark._setups, benchmark._setup_cache]
    fixed = {name: attribute(name) for name in _TIMING_ATTRIBUTES if attribute(name) is not None}
    if _describe_ranks(entry, attribute):
        fixed |= {name: attribute(name) for name in _RANK_ATTRIBUTES if attribute(name) is not None}
    code_hash, names = fingerprint(functions, type(owner), fixed, root)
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


def _derived(source: dict[str, Any], mentioned: set[str]) -> Iterable[dict[str, Any]]:
    stem = re.sub(r"(^|\.)(time_|Time)([^.]+)$", r"\1track_\3", source["name"])
    for name, metric in METRICS.items():
        if metric.ranked not in (None, "world_size" in source):
            continue
        if metric.mentions is not None and not metric.mentions & mentioned:
            continue
        entry = {key: source[key] for key in _SHARED_WITH_DERIVED if key in source}
        # To asv, a dot in a name separates a class from its method.
        entry |= {"name": f"{stem}_{name.replace('.', '_')}", "type": "track", "unit": metric.unit}
        entry |= {"derived_from": source["name"], "metric": name}
        if metric.is_rate:
            entry["higher_is_better"] = True
            if "threshold" in source:
                entry["threshold"] = source["threshold"]
        if metric.tolerance is not None:
            entry["threshold"] = round(metric.tolerance * source.get("threshold", HOST_TIMED), 6)
        yield entry
