"""Stands in for torch in a scratch project's fork server, and gives its workers a made-up GPU.

A benchmark's call returns its launches, each as (name, cubin file, seconds). One whose name starts
with "side" is on another stream, which only the cupti timer sees. Everything outside the timers
and the tracer is real, the choice of timer included.
Each process notes its cases in notes/processes.
"""

import os
import random
from pathlib import Path

from kernelwatch.model.inspection import Inspection, Multiprocessor
from kernelwatch.model.record import GpuState, Launch, System
from kernelwatch.model.sample import Calibration, Sample
from kernelwatch.worker import loop, turns
from kernelwatch.worker.cuda import nvml
from kernelwatch.worker.cuda.cubin import Cubin
from kernelwatch.worker.suites.instance import verify
from kernelwatch.worker.timers.timer import Unsuitable

NOTES = Path(__file__).parent
CUPTI_LOADED = []


def other_processes():
    (NOTES / f"context-{os.getpid()}").touch()
    return sum(Path("/proc", each.name[8:]).exists() for each in NOTES.glob("context-*")) - 1


def note(what, task):
    with (NOTES / "processes").open("a") as file:
        print(what, task.case.name, file=file)


def launches_of(instance):
    for name, file, seconds in instance.call():
        cubin = Cubin((NOTES / file).read_bytes())
        resources = cubin.registers("flip"), cubin.stack_bytes("flip")
        yield Launch(name, (64, 1, 1), (256, 1, 1), *resources), cubin, seconds


class Monitor(str):
    def state(self):
        return GpuState(other_processes=other_processes())


class Timer:
    def __init__(self, name):
        self._name = name

    @turns.alone()
    def measure(self, make, task):
        found = list(launches_of(instance := make()))
        if self._name == "cupti":
            CUPTI_LOADED.append(True)
        else:
            assert not CUPTI_LOADED, "this process is unfit for the other timers"
            found = [each for each in found if not each[0].name.startswith("side")]
        if self._name == "graph" and instance.attribute("cannot_be_captured"):
            note("spoiled", task)
            return Unsuitable("events", spoiled_the_process=True)
        if self._name == "graph" and not found:
            return Unsuitable("host")
        note("rehearsed" if task.is_rehearsal else "timed", task)
        state = GpuState(other_processes=other_processes())
        verify(instance)
        assert not (CUPTI_LOADED and os.environ.get("PRETEND_CUPTI_FAILS")), "CUPTI failed"
        is_graph = self._name == "graph"
        gap = (is_graph and instance.attribute("graph_seconds")) or 0
        seconds = sum(each[2] for each in found) + gap or 1.0
        seconds *= random.SystemRandom().gauss(1, 1e-4)
        values = {"value": seconds, "host_time": instance.attribute("host_seconds") or 1e-5}
        if task.wants_pace:
            values["host_pace"] = 6e-6
        if least := instance.attribute("limit_seconds"):
            values["limit_time"] = least
        launches = tuple(each[0] for each in found) if is_graph else None
        return Sample(values, Calibration(self._name), launches, gpu_state=state)


class Inspector:
    def end_case(self):
        pass

    def inspect(self, make, task):
        note("traced", task)
        if os.environ.get("PRETEND_TRACING_CRASHES"):
            os._exit(3)
        launches, code = [], {}
        for launch, cubin, seconds in launches_of(make()):
            traced = {"code": cubin.code_hash("flip")}
            traced["seconds"] = seconds if "times" in task.wanted else None
            launches.append(Launch(**vars(launch) | traced))
            code[traced["code"]] = cubin.machine_code("flip")
        return Inspection(
            tuple(launches), None, (), code, Multiprocessor(2048, 32, 65536, 233472, 1024)
        )


# A GPU of its own for each project, so that tests do not wait for each other.
loop._Worker.system = lambda _: System("cpu", "Pretend GPU", f"pretend-{NOTES.stat().st_ino}")
loop._Worker._distributed = None
nvml.GpuMonitor = Monitor
loop._Worker._gpu_timers = {name: Timer(name) for name in ("graph", "events", "cupti", "host")}
loop.accelerators.gpu_wait = lambda: lambda: None
loop._Worker._inspector = Inspector()
