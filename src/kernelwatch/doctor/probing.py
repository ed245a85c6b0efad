"""Runs the doctor's probes the way benchmarks run, with or without an asv project."""

from pathlib import Path

from kernelwatch.host.host import Host
from kernelwatch.model.build import Build
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.record import Record
from kernelwatch.model.suite import Suite
from kernelwatch.runner.rules import FixedRounds
from kernelwatch.runner.runner import Runner

_TIMEOUT = 120


def probe(host: Host, name: str, processes: int = 1) -> Record:
    kind = name.rpartition(".")[2].partition("_")[0]
    case = Case(Benchmark(name, type=kind, rounds=processes, timeout=_TIMEOUT))
    build = Build(suite=Suite(Path(__file__).with_name("probes")))
    record = Runner(host).measure([build], [case], FixedRounds()).record(build, case)
    assert record is not None
    return record
