"""Runs the doctor's probes the way benchmarks run, with or without an asv project."""

import os
import sys
from pathlib import Path
from typing import Self

from kernelwatch import doctor
from kernelwatch.errors import UsageError
from kernelwatch.measure.processes import ForkServer
from kernelwatch.measure.scheduler import Scheduler, call_once
from kernelwatch.model.messages import Call, Case, Failure, Target
from kernelwatch.plugin.project.environment import ENTRY
from kernelwatch.store.evidence import Record, System

_TIMEOUT = 120


class Probes:
    def __init__(self) -> None:
        command = [sys.executable, "-P", ENTRY, "serve"]
        self._server = ForkServer(command, os.environ, ["torch"], [], print)
        self._target = Target(str(Path(doctor.__file__).with_name("probes")))

    def system(self) -> System:
        system: System | Failure = call_once(self._server, self._target, Call("system"), _TIMEOUT)
        if isinstance(system, Failure):
            raise UsageError(system.reason)
        return system

    def measure(self, system: System, benchmark: str, processes: int = 1) -> Record:
        is_timed = benchmark.rpartition(".")[2].startswith("time_")
        case = Case(benchmark, 0, (), "", _TIMEOUT, timed=is_timed)
        scheduler = Scheduler(lambda _bare: self._server, self._target, system)
        for _ in range(processes):
            list(scheduler.run_round([case]))
        return scheduler.records[case.key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.close()
