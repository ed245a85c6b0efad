"""A recorded workload's kernel time: the sum of each case's time, times its number of calls."""

import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernelwatch.model.case import Benchmark, case_name
from kernelwatch.model.grouping import grouped
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.record import CaseKey, Launch, Record
from kernelwatch.model.units import listed

CALLS, TITLE = "recorded_calls", "The recorded workload's kernel time"


def sum_entries(entries: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Lists a sum for each file with recorded cases. Other cases or counts make a new version."""
    recorded = sorted((each for each in entries if CALLS in each), key=lambda each: each["name"])
    for module, own in grouped(recorded, lambda each: each[CALLS][0]).items():
        parts = [
            [each["name"], list(params), each[CALLS][1]]
            for each in own
            for params in itertools.product(*each["params"])
        ]
        yield {
            "name": f"{module}.track_kernel_time",
            "pretty_name": TITLE,
            "doc": f"The time of each case in {module}, times its number of calls.",
            "version": short_hash(parts, [each["version"] for each in own]),
            "terms": parts,
            **{"type": "track", "unit": "seconds", "metric": "value", "code": ""},
            **{"params": [], "param_names": []},
        }


def sum_of(benchmark: Benchmark, records: Mapping[CaseKey, Record | None]) -> Record:
    """There is no sum unless every case has a time. The cases stand in for its launches."""
    found = {key: record for key in benchmark.parts if (record := records.get(key))}
    first = next(iter(found.values()), Record(""))
    total = Record(benchmark.name, (), benchmark.version or "", first.run, quick=first.quick)
    total = replace(total, started_at=first.started_at, system=first.system)
    if absent := [k for k in benchmark.parts if k not in found or found[k].status != "ok"]:
        reason = f"there is no time for {listed(case_name(*key) for key in absent)}"
        return replace(total, status="skipped", reason=reason)
    times = {key: record.values["value"] for key, record in found.items()}
    # No process is in two sums, or they would vary less than the measurements do.
    count = min(map(len, times.values()))
    sums = [
        sum(benchmark.parts[key] * statistics.median(own[at::count]) for key, own in times.items())
        for at in range(count)
    ]
    launches = tuple(
        Launch(case_name(*key), code=found[key].signature, seconds=seconds, count=calls)
        for key, calls in benchmark.parts.items()
        for seconds in [calls * statistics.median(times[key])]
    )
    signatures = [each.code for each in launches]
    noisiest = max(found.values(), key=lambda each: each.method in ("host", "steps"))
    libraries = {k: v for each in found.values() for k, v in each.system.libraries.items()}
    return replace(
        total,
        values={"value": sums},
        method=noisiest.method,
        timer_revision=noisiest.timer_revision,
        launches=launches,
        signature=short_hash(signatures) if all(signatures) else None,
        system=replace(first.system, libraries=libraries),
    )
