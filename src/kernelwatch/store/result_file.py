"""Parses asv's result files and benchmarks.json, whoever wrote them."""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from kernelwatch.model.metrics import higher_is_better, is_rate

_NOT_RESULTS = {"machine.json", "benchmarks.json", "asv.conf.json"}


@dataclass(frozen=True)
class Benchmark:
    """What benchmarks.json says about a benchmark."""

    name: str
    unit: str = ""
    version: str | None = None
    param_names: tuple[str, ...] = ()
    higher_is_better: bool = False
    threshold: float | None = None
    peers: tuple[str, ...] = ()
    derived_from: str | None = None
    metric: str | None = None
    params: tuple[tuple[str, ...], ...] = ()
    pretty_name: str | None = None
    doc: str | None = None
    code: str | None = None
    listed: bool = True
    """False for a benchmark that only the results still know."""

    @property
    def method(self) -> str:
        """The benchmark that was run to get this one."""
        return self.derived_from or self.name

    @property
    def restates_time(self) -> bool:
        return is_rate(self.metric)


@dataclass(frozen=True)
class Run:
    """One result file: a commit on one machine, in one environment."""

    path: Path
    machine: str
    environment: str
    commit: str
    date: float
    """The commit's author date, in seconds."""
    started_at: float = 0.0
    """When its first benchmark started, in seconds."""
    setup: dict[str, Any] = field(default_factory=dict, compare=False)
    """What asv noted about the machine and the requirements."""


class Row(NamedTuple):
    """A benchmark's entry in a result file, unchecked. None where the file has none."""

    result: Any
    params: Any
    version: Any
    started_at: Any
    stats_q_25: Any = None
    stats_q_75: Any = None


def result_paths(folder: Path, problems: list[str]) -> Iterator[Path]:
    seen = set()

    def unreadable(error: OSError) -> None:
        problems.append(f"{error.filename}: {error.strerror}; passed over")

    for root, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        real = Path(root).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name != ".git")
        for name in sorted(names):
            if name.endswith(".json") and name not in _NOT_RESULTS:
                yield Path(root, name)


def read_result(path: Path) -> tuple[Run, dict[str, Row]]:
    """Raises ValueError if the file is damaged or is no asv result."""
    data = _read_object(path)
    commit, date, results = data.get("commit_hash"), data.get("date"), data.get("results")
    if not (commit and isinstance(commit, str) and isinstance(results, dict)):
        raise ValueError("not an asv result")
    if not _is_number(date):
        raise ValueError("has no valid date")
    if data.get("version", 2) not in (1, 2):
        raise ValueError(f"has the unknown format {data['version']!r}")
    try:
        rows = _rows(data) if "result_columns" in data else _rows_of_format_1(data)
        setup = dict(data.get("params") or {})
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError("its results are malformed") from error
    started_at = next(iter(rows.values())).started_at if rows else None
    run = Run(
        path=path,
        machine=str(setup.pop("machine", None) or path.parent.name),
        environment=str(data.get("env_name") or path.stem.partition("-")[2]),
        commit=commit,
        date=data["date"] / 1000,
        started_at=started_at / 1000 if started_at and _is_number(started_at) else 0.0,
        setup=setup,
    )
    return run, rows


def read_benchmarks(path: Path) -> dict[str, Benchmark]:
    """Raises ValueError if the file is missing or damaged. Ill-typed attributes are ignored."""
    entries = _read_object(path).items()
    return {name: _benchmark(name, entry) for name, entry in entries if isinstance(entry, dict)}


def unlisted_benchmark(name: str) -> Benchmark:
    """What the name alone tells."""
    prefix = name.rpartition(".")[2].partition("_")[0]
    units = {"time": "seconds", "timeraw": "seconds", "mem": "bytes", "peakmem": "bytes"}
    return Benchmark(name, unit=units.get(prefix, ""), listed=False)


def _benchmark(name: str, entry: dict[str, Any]) -> Benchmark:
    def typed(key: str, kind: type) -> Any:
        return entry[key] if isinstance(entry.get(key), kind) else None

    unit, axes = typed("unit", str) or "", typed("params", list) or ()
    threshold = entry.get("threshold", -1)
    return Benchmark(
        name=name,
        unit=unit,
        version=None if entry.get("version") is None else str(entry["version"]),
        param_names=tuple(map(str, typed("param_names", list) or ())),
        higher_is_better=higher_is_better(entry),
        threshold=threshold if _is_number(threshold) and threshold >= 0 else None,
        peers=tuple(map(str, typed("peers", list) or ())),
        derived_from=typed("derived_from", str),
        metric=typed("metric", str),
        params=tuple(tuple(map(str, axis)) for axis in axes if isinstance(axis, list)),
        pretty_name=typed("pretty_name", str),
        doc=typed("doc", str),
        code=typed("code", str),
    )


def _rows(data: dict[str, Any]) -> dict[str, Row]:
    columns, rows = list(data["result_columns"]), {}
    # asv trims the empty cells at a row's end; one more cell stands in for absent columns.
    padding = [None] * (len(columns) + 1)
    pick = itemgetter(*(columns.index(name) if name in columns else -1 for name in Row._fields))
    for name, cells in data["results"].items():
        rows[name] = Row(*pick((cells or []) + padding))
    return rows


def _rows_of_format_1(data: dict[str, Any]) -> dict[str, Row]:
    versions, starts = data.get("benchmark_version", {}), data.get("started_at", {})
    rows = {}
    for name, entry in data["results"].items():
        entry = entry if isinstance(entry, dict) else {"result": entry}
        rows[name] = Row(entry["result"], entry.get("params"), versions.get(name), starts.get(name))
    return rows


def _read_object(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError("no such file")
    try:
        # From bytes, json tells UTF-8 from UTF-16 and drops a byte-order mark.
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON ({error})") from error
    if not isinstance(data, dict):
        raise ValueError("not a JSON object")
    return data


def _is_number(value: object) -> bool:
    try:
        return isinstance(value, int | float) and math.isfinite(value)
    except OverflowError:
        return False
