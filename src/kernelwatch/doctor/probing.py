"""Runs the doctor's probes the way benchmarks run, with or without an asv project."""

from pathlib import Path

from kernelwatch.host.scheduler import Scheduler
from kernelwatch.model.case import Benchmark, Case
from kernelwatch.model.record import Record
from kernelwatch.model.subject import Environment, Subject

_TIMEOUT = 120


def probe(scheduler: Scheduler, name: str, processes: int = 1) -> Record:
    case = Case(Benchmark(name, type=name.rpartition(".")[2].partition("_")[0], timeout=_TIMEOUT))
    run = scheduler.start(Subject(None, Environment(), Path(__file__).with_name("probes")))
    for _ in range(processes):
        list(run.round([case]))
    return run.records[case.key]
