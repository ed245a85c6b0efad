"""Runs one task in a worker that a profiler starts."""

import contextlib
import os
import pickle
import signal
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from kernelwatch.host.processes import entry_command, take_output
from kernelwatch.model.record import Ranks
from kernelwatch.model.sample import Failure
from kernelwatch.model.tasks import Result, Trace
from kernelwatch.worker.messages import RankInfo, Reply, WorkerSpec

# A profiler runs each kernel many times over.
_TIMEOUT_MULTIPLE = 5


def run_profiled(spec: WorkerSpec, task: Trace, ranks: Ranks | None) -> Result:
    if ranks and ranks.world_size > 1:
        return Result(Failure("a case on several ranks cannot run under it"))
    environment, timeout = spec.build.environment, _TIMEOUT_MULTIPLE * task.case.benchmark.timeout
    with (
        tempfile.TemporaryDirectory(prefix="kernelwatch-") as folder,
        tempfile.TemporaryFile() as log,
    ):
        if ranks:
            spec = replace(spec, rank=RankInfo(0, ranks, str(Path(folder, "store"))))
        (file := Path(folder, "job.pickle")).write_bytes(pickle.dumps((spec, task)))
        process = subprocess.Popen(
            [*task.profiler, *entry_command(environment, "once"), str(file)],
            # The profiler's numbers are then written in one way.
            env={**environment.environ, "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            return Result(Failure(f"timed out after {timeout:g} s"))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if isinstance(reply := pickle.loads(file.read_bytes()), Reply):
            return reply.result
        last_line = take_output(log).rpartition("\n")[2]
        return Result(Failure(last_line or f"exit code {process.returncode}"))
