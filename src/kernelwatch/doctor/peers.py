"""Tries one case of each peer that the suite names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.doctor.check import Check
from kernelwatch.host.run import Run
from kernelwatch.model.case import Case
from kernelwatch.model.record import Record


def is_not_installed(record: Record) -> bool:
    """How a suite says that a peer is absent: it skips with "<package> is not installed"."""
    return record.status == "skipped" and bool(re.search(r"\bnot installed\b", record.reason or ""))


def try_peers(cases: Sequence[Case], run: Run) -> dict[str, Record]:
    """For each peer, the first of its cases that runs, fails or finds it absent; else the last."""
    candidates = defaultdict(list)
    for case in cases:
        if case.is_peer:
            candidates[str(case.provider).strip("'\"")].append(case)
    tried: dict[str, Record] = {}

    def until_each_is_known() -> Iterator[Case]:
        for peer, own in candidates.items():
            for case in own:
                yield case
                tried[peer] = record = run.records[case.key]
                if record.status != "skipped" or is_not_installed(record):
                    break

    list(run.round(until_each_is_known()))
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
