"""Reads benchmarks.json, whoever wrote it."""

import contextlib
import typing
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from kernelwatch.model.case import Benchmark
from kernelwatch.model.renames import Renames
from kernelwatch.store.files import Warn, parse_object

NAME = "benchmarks.json"

_KINDS = {each.name: each.type for each in fields(Benchmark)}
_KINDS["threshold"] = typing.Annotated[float, msgspec.Meta(ge=0, le=1e9)]


def read_benchmarks(folder: Path, warn: Warn, renames: Renames) -> dict[str, Benchmark]:
    """`folder` holds the results, or those of one machine. Ill-typed attributes are ignored."""
    path = folder / NAME
    if not path.exists() and (folder / "machine.json").exists():
        path = folder.resolve().parent / NAME
    try:
        entries = parse_object(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        warn(f"{path}: {reason}; taking lower as better for every benchmark")
        return {}
    listed = (_benchmark(name, e) for name, e in entries.items() if isinstance(e, dict))
    return {benchmark.name: benchmark for benchmark in renames.benchmarks(listed)}


def _benchmark(name: str, entry: dict[str, Any]) -> Benchmark:
    valid: dict[str, Any] = {}
    for key in entry.keys() & _KINDS.keys():
        with contextlib.suppress(msgspec.ValidationError):
            valid[key] = msgspec.convert(entry[key], _KINDS[key])
    if entry.get("version") is not None:
        valid["version"] = str(entry["version"])
    return Benchmark.from_entry({**valid, "name": name})
