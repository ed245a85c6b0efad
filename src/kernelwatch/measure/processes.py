"""The scheduler's handles on a fork server and its workers."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Pipe
from typing import Any, Self

from kernelwatch.errors import UsageError
from kernelwatch.measure.protocol import Call, Request, Target


class WorkerLost(Exception):
    """The worker crashed or hung. The message says how."""


class ForkServer:
    """Has one worker at a time."""

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        preload: Sequence[str],
        measured: Sequence[str],
        warn: Callable[[str], None],
    ) -> None:
        modules = list(preload)
        while (unforkable := self._start(command, environ, modules, measured)) is not None:
            warn(f"Not preloading {unforkable}: it initialises CUDA or imports measured code")
            self.close()
            modules.remove(unforkable)

    def _start(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        modules: list[str],
        measured: Sequence[str],
    ) -> Any:
        self.control, theirs = Pipe()
        with tempfile.TemporaryFile() as output:
            with theirs:
                self._process = subprocess.Popen(
                    [*command, str(theirs.fileno())],
                    env=environ,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    # Outside the terminal's process group, so that it lives to clean up.
                    start_new_session=True,
                )
            try:
                self.control.send((modules, list(measured)))
                return self.control.recv()
            except (EOFError, ConnectionError):
                output.seek(0)
                text = output.read().decode(errors="replace")
                raise UsageError(f"the benchmark process did not start:\n{text}") from None

    def close(self) -> None:
        self.control.close()
        self._process.wait()


class Worker:
    """A fresh process that measures one target, in a working folder of its own."""

    def __init__(self, server: ForkServer, target: Target) -> None:
        self._control = server.control
        self._resources = contextlib.ExitStack()
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="kernelwatch-"))
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._log_read = 0
        self._jobs, theirs = Pipe()
        self._resources.enter_context(self._jobs)
        with theirs, socket.socket(fileno=os.dup(self._control.fileno())) as channel:
            socket.send_fds(channel, [b"\0"], [theirs.fileno(), self._log.fileno()])
        self._pid: int = self._control.recv()
        self._exit_code: int | None = None
        self._jobs.send((target, folder))

    def ask(self, message: Request | Call, timeout: float) -> Any:
        try:
            self._jobs.send(message)
            if self._jobs.poll(timeout):
                return self._jobs.recv()
        except (EOFError, ConnectionError):
            code = self._stop()
            how = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit code {code}"
            raise WorkerLost(f"crashed: {how}") from None
        # Makes the worker print where it hangs.
        os.kill(self._pid, signal.SIGUSR1)
        time.sleep(0.1)
        self._stop()
        raise WorkerLost(f"timed out after {timeout:g} s")

    def new_output(self) -> str:
        """What the worker printed since the last call."""
        size = os.fstat(self._log.fileno()).st_size
        text = os.pread(self._log.fileno(), size - self._log_read, self._log_read)
        self._log_read = size
        return text.decode(errors="replace").strip()

    def _stop(self) -> int:
        if self._exit_code is None:
            self._control.send("stop")
            self._exit_code = int(self._control.recv())
        return self._exit_code

    def close(self) -> None:
        with self._resources:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
