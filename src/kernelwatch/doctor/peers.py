"""Tries one case of each peer that the suite names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.doctor.check import Check
from kernelwatch.judge.pair import Series
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.messages import Case
from kernelwatch.store.evidence import CaseKey, Record


def is_not_installed(record: Record) -> bool:
    """How a suite says that a peer is absent: it skips with "<package> is not installed"."""
    return record.status == "skipped" and bool(re.search(r"\bnot installed\b", record.reason or ""))


def try_peers(
    suite: Sequence[Series], cases: Mapping[CaseKey, Case], scheduler: Scheduler
) -> dict[str, Record]:
    """For each peer, the first of its cases that runs, fails or finds it absent; else the last."""
    candidates: defaultdict[str, dict[CaseKey, Case]] = defaultdict(dict)
    for series in suite:
        if series.is_peer:
            candidates[str(series.provider).strip("'\"")][series.case] = cases[series.case]
    tried: dict[str, Record] = {}

    def until_each_is_known() -> Iterator[Case]:
        for peer, own in candidates.items():
            for key, case in own.items():
                yield case
                tried[peer] = record = scheduler.records[key]
                if record.status != "skipped" or is_not_installed(record):
                    break

    list(scheduler.run_round(until_each_is_known()))
    return tried


def check_peers(tried: Mapping[str, Record], required: bool) -> Iterator[Check]:
    if not tried:
        yield Check("peers", "ok", "the suite names none")
    if working := [peer for peer, record in tried.items() if record.status == "ok"]:
        yield Check("peers", "ok", f"ran {', '.join(working)}")
    for peer, record in tried.items():
        if record.status == "failed":
            remedy = "Install a release of it that fits this torch, or mend its benchmark."
            yield Check("peers", "problem", f"{peer} fails: {record.reason}", remedy)
        elif is_not_installed(record):
            remedy = "Install it beside kernelwatch: without it, the suite lacks a control."
            yield Check(
                "peers", "problem" if required else "warning", f"{peer}: {record.reason}", remedy
            )
        elif record.status == "skipped":
            yield Check("peers", "ok", f"{peer} does not apply here: {record.reason}")
