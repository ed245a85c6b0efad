"""What `asv run` prints for a commit: one line per case, with all its metrics."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from kernelwatch.model.case import Benchmark, case_name
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import Record
from kernelwatch.model.units import counted, format_value, listed
from kernelwatch.report.doubts import beyond_the_limit
from kernelwatch.report.findings import missing_signatures
from kernelwatch.report.table import table


def benchmark_table(benchmarks: Iterable[Benchmark], records: Sequence[Record]) -> str:
    """Has a column for a benchmark and for each derived one that has a number."""
    columns = {}
    for benchmark in sorted(benchmarks, key=lambda each: each.metric != "value"):
        metric = benchmark.metric
        if metric == "value" or any(process_values(record, metric) for record in records):
            title = "time" if benchmark.type == "time" else metric
            title = title.replace("step_times_", "p").replace("step_times", "mean")
            columns[title.replace("_", " ")] = [_cell(record, benchmark) for record in records]
    if any(record.method for record in records):
        columns["timed by"] = [record.method or "" for record in records]
    if any(record.ranks for record in records):
        columns["ranks"] = [_ranks(record) for record in records]
    rows = [
        [*record.params, *cells] for record, *cells in zip(records, *columns.values(), strict=True)
    ]
    return table(rows, [*benchmark.param_names, *columns])


def skip_summary(records: Sequence[Record]) -> list[str]:
    """Gives a line for each reason. The benchmarks of one class count as one case."""
    cases = {
        (r.benchmark.rpartition(".")[0], r.params, r.reason)
        for r in records
        if r.status == "skipped"
    }
    counts = Counter(str(reason) for *_, reason in cases)
    return [f"Skipped {counted(n, 'case')}: {reason}" for reason, n in sorted(counts.items())]


def warnings(records: Sequence[Record]) -> list[str]:
    found = []
    if any(state.other_processes for record in records for state in record.gpu_states):
        found.append("Another process was using the GPU: these times may be too long")
    if warm := sorted({record.benchmark for record in records if record.cache == "warm"}):
        found.append(f"Warm cache, as setup does not make new inputs: {', '.join(warm)}")
    found += [*retries(records), *beyond_the_limit(records), *missing_signatures(records)]
    if all(record.status == "skipped" for record in records):
        found.append("Nothing was measured for this commit: every case was skipped")
    return found


def retries(records: Iterable[Record]) -> list[str]:
    return [
        f"{case_name(*record.key)} is flaky: {len(record.retried)} of its "
        f"{len(record.retried) + record.processes} processes failed "
        f"({listed(dict.fromkeys(record.retried))}), and its value is from the others"
        for record in records
        if record.retried and record.status == "ok"
    ]


def _ranks(record: Record) -> str:
    return f"{record.ranks.world_size} {record.ranks.backend}" if record.ranks else ""


def _cell(record: Record, benchmark: Benchmark) -> str:
    if record.status == "failed":
        return "failed"
    values = process_values(record, benchmark.metric)
    if len(values) < 2:
        return format_value(values[0] if values else math.nan, benchmark.unit)
    low, _, high = statistics.quantiles(values, method="inclusive")
    return format_value(statistics.median(values), benchmark.unit, (high - low) / 2)
