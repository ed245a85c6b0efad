"""The host's handles on a fork server and its workers."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import IO, Any, cast

import pynvml

from kernelwatch import worker
from kernelwatch.errors import UsageError
from kernelwatch.host.turns import Turns
from kernelwatch.model.build import Environment
from kernelwatch.model.limits import MOST_MESSAGE_CHARACTERS, MOST_OUTPUT_BYTES
from kernelwatch.model.sample import Failure, NoAnswer
from kernelwatch.model.tasks import Time, Trace
from kernelwatch.worker.messages import Call, Imports, Refusal, Turn, WorkerSpec

_POLL_SECONDS = 0.05
ENTRY = str(Path(worker.__file__).with_name("entry.py"))


def entry_command(environment: Environment, mode: str) -> list[str]:
    return [environment.python, "-P", ENTRY, mode, pynvml.__file__]


class WorkerLost(Exception):
    """The worker crashed or hung. The message says how."""


class ForkServer:
    """A process that forks workers. Several threads may use it."""

    def __init__(self, environment: Environment, notes: Path | None) -> None:
        """Its workers note what they import in the file `notes`."""
        self.notes, self._turn = notes, threading.Lock()
        self._environment = environment
        self.working: set[int] = set()

    def start(self, modules: list[str] | None, measured: Sequence[str]) -> str | None:
        """Returns the first module that a fork cannot inherit. Without any, it stays small."""
        command = entry_command(self._environment, "serve")
        self._control, theirs = Pipe()
        with tempfile.TemporaryFile() as output:
            try:
                self._process = subprocess.Popen(
                    [*command, str(theirs.fileno())],
                    env=self._environment.environ,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    # Outside the terminal's process group, so that it lives to clean up.
                    start_new_session=True,
                )
            except OSError as error:
                raise UsageError(f"cannot start {command[0]}: {error.strerror}") from error
            finally:
                theirs.close()
            try:
                self._control.send((modules, list(measured)))
                return cast(str | None, self._control.recv())
            except (EOFError, ConnectionError):
                cause = take_output(output).rpartition("\n")[2] or "it printed nothing"
                raise UsageError(
                    f"{command[0]} cannot run benchmarks, which takes Python 3.11 or newer with "
                    f"asv-runner: {cause}"
                ) from None

    def fork(self, descriptors: Sequence[int]) -> list[int]:
        """Starts a worker for each pair of a connection and a log, and returns their ids."""
        with self._turn, socket.socket(fileno=os.dup(self._control.fileno())) as channel:
            self._control.send(None)
            socket.send_fds(channel, [b"\0"], descriptors)
            return list(self._control.recv())

    def preload(self, imports: Imports) -> Refusal | None:
        """After a refusal, the server is only fit to stop the workers that it has."""
        with self._turn:
            self._control.send(imports)
            refusal: Refusal | None = self._control.recv()
            return refusal

    @property
    def has_misled_a_worker(self) -> bool:
        """A worker that would have imported a preloaded library differently gave up its task."""
        return self.notes is not None and b'{"refusal"' in self.notes.read_bytes()

    def stop(self, workers: list[int]) -> list[int]:
        """Returns their exit codes."""
        with self._turn:
            self.working.difference_update(workers)
            self._control.send(workers)
            return list(self._control.recv())

    def kill_workers(self) -> None:
        """Their owners find them crashed, and stop them as usual."""
        with self._turn:
            for pid in list(self.working):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)

    def close(self) -> None:
        self._control.close()
        self._process.wait()


class Processes:
    """Fresh processes, one for each spec, that share a working folder and stop together."""

    def __init__(self, server: ForkServer, specs: Sequence[WorkerSpec]) -> None:
        self._server = server
        self._resources = contextlib.ExitStack()
        keep = self._resources.enter_context
        folder = keep(tempfile.TemporaryDirectory(prefix="kernelwatch-"))
        self._logs = [keep(tempfile.TemporaryFile()) for _ in specs]  # noqa: SIM115
        pipes = [Pipe() for _ in specs]
        self.jobs = [keep(ours) for ours, _ in pipes]
        with contextlib.ExitStack() as sent:
            descriptors = []
            for (_, theirs), log in zip(pipes, self._logs, strict=True):
                descriptors += [sent.enter_context(theirs).fileno(), log.fileno()]
            self._pids = server.fork(descriptors)
        self._exit_codes: list[int] | None = None
        for jobs, spec in zip(self.jobs, specs, strict=True):
            jobs.send((spec, folder, server.notes and str(server.notes)))
        server.working.update(self._pids)

    def crash(self, index: int) -> str:
        """Stops them all, and says how this one had ended."""
        code = self.stop()[index]
        how = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
        return f"crashed: {how}"

    def stop_hung(self) -> None:
        """Makes each print where it hangs, and stops them."""
        for pid in self._pids:
            os.kill(pid, signal.SIGUSR1)
        time.sleep(0.1)
        self.stop()

    def new_output(self, index: int = 0) -> str:
        return take_output(self._logs[index])

    def stop(self) -> list[int]:
        if self._exit_codes is None:
            # Freeing a GPU's memory takes a while, for which the server need not hold up others.
            for pid in self._pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._exit_codes = self._server.stop(self._pids)
        return self._exit_codes

    def close(self) -> None:
        with self._resources:
            self.stop()


class Worker(Processes):
    def __init__(self, server: ForkServer, spec: WorkerSpec, turns: Turns | None = None) -> None:
        super().__init__(server, [replace(spec, takes_turns=turns is not None)])
        self._turns, self._seconds = turns, 0.0
        self.on_turn: Callable[[], object] = lambda: None

    def ask(self, message: Time | Trace | Call, timeout: float) -> Any:
        """The time that it waits for its turns does not count."""
        self._seconds = 0.0
        answer = self._exchange(message, timeout)
        while answer is Turn.BEGIN and self._turns:
            with self._turns.turn():
                self.on_turn()
                self._exchange(None, timeout)
            answer = self._exchange(None, timeout)
        return answer

    def _exchange(self, message: object, timeout: float) -> Any:
        (jobs,), started = self.jobs, time.monotonic()
        try:
            jobs.send(message)
            while (left := timeout - self._seconds - (time.monotonic() - started)) > 0:
                if self._turns:
                    self._turns.require_wanted()
                if jobs.poll(min(left, _POLL_SECONDS)):
                    self._seconds += time.monotonic() - started
                    return jobs.recv()
        except (EOFError, ConnectionError):
            raise WorkerLost(self.crash(0)) from None
        self.stop_hung()
        raise WorkerLost(f"timed out after {timeout:g} s")


def call_once(
    servers: Callable[[], ForkServer],
    spec: WorkerSpec,
    call: Call,
    timeout: float,
    turns: Turns | None = None,
) -> Any:
    """Makes the call in a worker of its own. A `NoAnswer` gets the end of what that printed."""
    with contextlib.closing(Worker(server := servers(), spec, turns)) as process:
        try:
            answer = process.ask(call, timeout)
        except WorkerLost as lost:
            answer = Failure(str(lost))
        if isinstance(answer, NoAnswer):
            if server.has_misled_a_worker:
                return call_once(servers, spec, call, timeout, turns)
            output = process.new_output()[-MOST_MESSAGE_CHARACTERS * 3 // 4 :]
            return replace(answer, reason=f"{answer.reason}\n{output}".strip())
        return answer


def take_output(log: IO[bytes]) -> str:
    """Returns the end of what a process has printed, and empties the file that the two share."""
    size = os.fstat(log.fileno()).st_size
    left_out = max(size - MOST_OUTPUT_BYTES, 0)
    text = os.pread(log.fileno(), size - left_out, left_out).decode(errors="replace").strip()
    os.ftruncate(log.fileno(), 0)
    os.lseek(log.fileno(), 0, os.SEEK_SET)
    return f"[{left_out:,} earlier bytes cut]\n{text}" if left_out else text
