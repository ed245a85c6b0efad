"""What `asv run` prints for a commit: one line per case, with all its metrics."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from kernelwatch.model.metrics import process_values
from kernelwatch.model.units import format_value
from kernelwatch.store.evidence import Record


def method_table(entries: Sequence[Mapping[str, Any]], records: Sequence[Record]) -> str:
    """`entries` are the series of one method. Skipped cases and empty columns are left out."""
    records = [record for record in records if record.status != "skipped"]
    columns = {}
    for entry in sorted(entries, key=lambda entry: "metric" in entry):
        metric = entry.get("metric", "value")
        if metric == "value" or any(process_values(record, metric) for record in records):
            title = entry.get("metric") or ("time" if entry["type"] == "time" else "value")
            title = title.replace("step_times_", "p").replace("step_times", "mean")
            columns[title.replace("_", " ")] = [_cell(r, metric, entry["unit"]) for r in records]
    if any(record.method for record in records):
        columns["timed by"] = [record.method or "" for record in records]
    if any(record.ranks for record in records):
        columns["ranks"] = [_ranks(record) for record in records]
    rows = [
        [*record.params, *cells] for record, *cells in zip(records, *columns.values(), strict=True)
    ]
    return str(tabulate(rows, [*entries[0]["param_names"], *columns], disable_numparse=True))


def skip_summary(records: Sequence[Record]) -> list[str]:
    """A line per reason. The methods of one class count as one case."""
    cases = {
        (r.benchmark.rpartition(".")[0], r.params, r.reason)
        for r in records
        if r.status == "skipped"
    }
    counts = Counter(str(reason) for *_, reason in cases)
    return [f"Skipped {n} case{'s' * (n != 1)}: {reason}" for reason, n in sorted(counts.items())]


def warnings(records: Sequence[Record]) -> list[str]:
    found = []
    if any(state.other_processes for record in records for state in record.gpu_states):
        found.append("Another process was using the GPU: these times may be too long")
    if warm := sorted({record.benchmark for record in records if record.cache == "warm"}):
        found.append(f"Warm cache, as setup does not make new inputs: {', '.join(warm)}")
    if all(record.status == "skipped" for record in records):
        found.append("Nothing was measured for this commit: every case was skipped")
    return found


def _ranks(record: Record) -> str:
    return f"{record.ranks.world_size} {record.ranks.backend}" if record.ranks else ""


def _cell(record: Record, metric: str, unit: str) -> str:
    if record.status == "failed":
        return "failed"
    values = process_values(record, metric)
    if len(values) < 2:
        return format_value(values[0] if values else math.nan, unit)
    low, _, high = statistics.quantiles(values, method="inclusive")
    return format_value(statistics.median(values), unit, (high - low) / 2)
