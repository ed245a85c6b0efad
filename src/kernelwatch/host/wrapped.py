"""Runs one job in a worker that another program, such as a profiler, starts."""

import contextlib
import os
import pickle
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.host.processes import take_output
from kernelwatch.host.ranks import seated
from kernelwatch.host.scheduler import entry_command
from kernelwatch.host.worker_slot import Job
from kernelwatch.model.messages import Failure, Reply, Seat
from kernelwatch.model.subject import Environment

# A profiler runs each kernel many times over.
_TIMEOUT_MULTIPLE = 5


def run_under(wrapper: Sequence[str], environment: Environment, job: Job) -> Failure | None:
    if job.ranks and job.ranks.world_size > 1:
        return Failure("a case on several ranks cannot run under it")
    timeout = _TIMEOUT_MULTIPLE * job.request.case.benchmark.timeout
    with (
        tempfile.TemporaryDirectory(prefix="kernelwatch-") as folder,
        tempfile.TemporaryFile() as log,
    ):
        target, file = job.target, Path(folder, "job.pickle")
        if job.ranks:
            target = seated(target, Seat(0, job.ranks, str(Path(folder, "store"))))
        file.write_bytes(pickle.dumps((target, job.request)))
        process = subprocess.Popen(
            [*wrapper, *entry_command(environment, "once"), str(file)],
            # The wrapper's numbers are then written in one way.
            env={**environment.environ, "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            return Failure(f"timed out after {timeout:g} s")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if not isinstance(reply := pickle.loads(file.read_bytes()), Reply):
            return Failure(
                take_output(log).rpartition("\n")[2] or f"exit code {process.returncode}"
            )
    return None if reply.inspection else Failure(str(reply.record.reason))
