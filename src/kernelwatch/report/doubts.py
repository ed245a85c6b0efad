"""Warnings about times that were measured but are doubtful, for a run and the gate alike."""

import statistics
from collections.abc import Iterable

from kernelwatch.model.case import case_name
from kernelwatch.model.limits import MOST_LIMIT_SHARE
from kernelwatch.model.metrics import process_values
from kernelwatch.model.record import Record
from kernelwatch.model.units import listed


def beyond_the_limit(records: Iterable[Record]) -> list[str]:
    shares: dict[str, float] = {}
    for record in (each for each in records if each.status == "ok"):
        share = statistics.median(process_values(record, "limit_share") or [0])
        if share > max(MOST_LIMIT_SHARE, shares.get(name := case_name(*record.key), 0)):
            shares[name] = share
    if not shares:
        return []
    worst = sorted(shares, key=shares.__getitem__, reverse=True)
    cases = listed(f"{name} at {shares[name]:.0f}%" for name in worst)
    return [
        f"Faster than this GPU's limit allows: {cases}. Its outputs show the work, so its "
        "inputs may be in the cache, or `bytes_moved` or `flops` may be too large."
    ]
