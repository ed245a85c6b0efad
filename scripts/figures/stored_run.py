"""The evidence that `asv run` left for HEAD, for the scripts that judge it."""

import ast
import functools
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from kernelwatch.model.record import Record
from kernelwatch.store.evidence import Evidence

PROJECT = Path(__file__).resolve().parents[2]
# Our cuda backend without launch overlap.
ALONE = "cuda alone"
_WITHOUT_OVERLAP = "WithoutOverlap"


def _head() -> str:
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=PROJECT, text=True)[:8]


@functools.cache
def all_records() -> list[Record]:
    """Returns every run's cases, timed or not, oldest run first."""
    paths = sorted(PROJECT.glob(f".asv/results/*/{_head()}-*.evidence.jsonl"))
    return [record for path in paths for record in Evidence(path.read_bytes(), path, print).records]


def timed_records(*methods: str) -> list[Record]:
    """Returns the records that were timed by one of these methods."""
    timed = [r for r in all_records() if r.status == "ok" and r.method in methods and not r.quick]
    if not timed:
        wanted = " or ".join(methods)
        sys.exit(f"Nothing timed by {wanted} for {_head()}: run `asv run HEAD` on a GPU")
    return timed


def last_run(method: str = "graph") -> list[Record]:
    records = timed_records(method)
    return [record for record in records if record.run == records[-1].run]


def print_systems() -> None:
    """More than one line means that the figures may mix cards or software."""
    print(*sorted({repr(record.system) for record in all_records()}), sep="\n")


def latest_records(*benchmarks: str) -> list[Record]:
    """Returns each case's last record, for these benchmarks and their twins without overlap."""
    wanted = (r for r in all_records() if r.benchmark.replace(_WITHOUT_OVERLAP, "") in benchmarks)
    return list({r.key: r for r in wanted if r.status == "ok" and not r.quick}.values())


def provider_of(record: Record) -> str:
    provider = params_of(record)[0].removesuffix(" alone")
    return f"{provider} alone" if _WITHOUT_OVERLAP in record.benchmark else provider


def median(record: Record, metric: str = "value") -> float:
    return statistics.median(record.values[metric])


def params_of(record: Record) -> tuple[Any, ...]:
    return tuple(map(ast.literal_eval, record.params))
