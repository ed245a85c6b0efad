"""Tries one case of each peer that the suite names."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernelwatch.doctor.check import Check
from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Case
from kernelwatch.model.record import Record
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner
from kernelwatch.runner.samples import Samples


def is_not_installed(record: Record) -> bool:
    """A suite says that a peer is absent by skipping with "<package> is not installed"."""
    return record.status == "skipped" and bool(re.search(r"\bnot installed\b", record.reason or ""))


class _UntilEachIsKnown(FixedRounds):
    """A peer is known by the first of its cases that runs, fails or finds it absent."""

    def __init__(self) -> None:
        super().__init__(last=1)
        self.latest: dict[str, Case] = {}

    def still_wants(self, case: Case, samples: Samples) -> bool:
        peer = str(case.provider).strip("'\"")
        (record,) = samples.records(self.latest.get(peer, case))
        if record and (record.status != "skipped" or is_not_installed(record)):
            return False
        self.latest[peer] = case
        return True


def try_peers(host: Host, build: Build, cases: Sequence[Case]) -> dict[str, Record]:
    rule = _UntilEachIsKnown()
    samples = Runner(host).measure([build], [case for case in cases if case.is_peer], rule)
    return {peer: r for peer, case in rule.latest.items() if (r := samples.record(build, case))}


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
