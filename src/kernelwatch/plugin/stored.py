"""Reads one commit's stored results, each with the evidence that produced it."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asv.console import log
from asv.results import get_filename, iter_results_for_machine_and_hash

from kernelwatch.model.metrics import process_values
from kernelwatch.store.evidence import CaseKey, Record, evidence_path, read_evidence

# asv's rows: name, params, values, stats, samples, version, machine, environment.
ResultSet = Iterable[tuple[Any, ...]]
StoredKey = tuple[str, tuple[str, ...], str]  # name, params, machine/environment


@dataclass(frozen=True)
class Stored:
    value: float | None = math.nan  # None: failed. NaN: skipped or absent.
    stats: dict[str, float] | None = None
    samples: list[float] | None = None
    version: str | None = None
    record: Record | None = None


def results_of_commit(
    results_dir: str, machine: str | None, commit: str, env_names: list[str] | None
) -> Iterator[tuple[Any, ...]]:
    for result in iter_results_for_machine_and_hash(results_dir, machine, commit):
        if env_names is not None and result.env_name not in env_names:
            continue
        readers = result.get_result_value, result.get_result_stats, result.get_result_samples
        for name in result.get_all_result_keys():
            params = result.get_result_params(name)
            columns = [read(name, params) for read in readers]
            version = result.benchmark_version.get(name)
            yield name, params, *columns, version, result.params["machine"], result.env_name


def read_stored(
    results_dir: str, commit: str, results: ResultSet, entries: Mapping[str, Any]
) -> dict[StoredKey, Stored]:
    evidence: dict[str, Mapping[CaseKey, list[Record]]] = {}
    found = {}
    for name, params, values, stats, samples, version, machine, env_name in results:
        place = f"{machine}/{env_name}"
        if place not in evidence:
            evidence[place] = _records(Path(results_dir, get_filename(machine, commit, env_name)))
        entry = entries.get(name, {})
        for combination, value, spread, kept in zip(
            itertools.product(*params), values, stats, samples, strict=True
        ):
            stored = Stored(value, spread, kept, version)
            runs = evidence[place].get((entry.get("derived_from", name), combination), [])
            runs = [record for record in runs if record.version == version]
            record = _record_behind(stored, runs, entry.get("metric", "value"))
            found[name, combination, place] = replace(stored, record=record)
    return found


def _records(result_path: Path) -> Mapping[CaseKey, list[Record]]:
    records, problems = read_evidence(evidence_path(result_path))
    for problem in problems:
        log.warning(f"Passing over {problem}")
    by_case = defaultdict(list)
    for record in records:
        by_case[record.key].append(record)
    return by_case


def _record_behind(stored: Stored, runs: list[Record], metric: str) -> Record | None:
    """Not simply the last run: a quick or interrupted one leaves the earlier number in place."""
    if stored.value is None or math.isnan(stored.value):
        status = "failed" if stored.value is None else "skipped"
        return next((record for record in reversed(runs) if record.status == status), None)
    appended: Record | None = None
    for record in reversed(runs):
        if not (values := process_values(record, metric)):
            continue
        if stored.samples and set(values) <= set(stored.samples):
            # `--append-samples` pools several runs.
            appended = record.joined(appended) if appended else record
        elif not appended and math.isclose(statistics.median(values), stored.value, rel_tol=1e-9):
            return record
    return appended
