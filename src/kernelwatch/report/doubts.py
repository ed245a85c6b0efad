"""Warnings about times that were measured but are doubtful, for a run and the gate alike."""

import statistics
from collections.abc import Iterable

from kernelwatch.model.case import case_name
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import Record
from kernelwatch.model.units import listed

# In percent. The limit is a library's best, which a better kernel may beat by a little.
_MOST_LIMIT_SHARE = 150


def doubtful_times(records: Iterable[Record]) -> list[str]:
    measured = [record for record in records if record.status == "ok"]
    return [*beyond_the_limit(measured), *_overwriting(measured)]


def beyond_the_limit(records: Iterable[Record]) -> list[str]:
    shares: dict[str, float] = {}
    for record in records:
        share = statistics.median(process_values(record, "limit_share") or [0])
        if share > max(_MOST_LIMIT_SHARE, shares.get(name := case_name(*record.key), 0)):
            shares[name] = share
    if not shares:
        return []
    worst = sorted(shares, key=shares.__getitem__, reverse=True)
    cases = listed(f"{name} at {shares[name]:.0f}%" for name in worst)
    return [
        f"Faster than this GPU's limit allows: {cases}. The kernel may end early, its inputs "
        "may be in the cache, or `bytes_moved` or `flops` may be too large."
    ]


def _overwriting(records: Iterable[Record]) -> list[str]:
    found = {record.benchmark: record.overwrites for record in records if record.overwrites}
    return [
        f"{benchmark} overwrites {listed(names)}, so each call was timed on what the one before "
        "it left. A class can have inputs restored, by naming them in `mutates`."
        for benchmark, names in found.items()
    ]
