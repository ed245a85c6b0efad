"""This end of `--via`: it reaches the server, and relays what the command does there."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelwatch.errors import UsageError, writing
from kernelwatch.model.units import format_value
from kernelwatch.project.project import Project
from kernelwatch.remote import messages
from kernelwatch.remote.lifetimes import GRACE_SECONDS, end_with_parent
from kernelwatch.remote.link import Link, LinkClosed, in_background, pump, write_all
from kernelwatch.remote.messages import Closed, Exit, Held, Hello, Output, Request
from kernelwatch.remote.snapshot import snapshot
from kernelwatch.store.files import write_atomically
from kernelwatch.store.rechecks import Recheck, add_rechecks
from kernelwatch.watch.saves import Saves

# These words need no quoting, so it does not matter whether a shell reads them.
_SERVER = ["kernelwatch", "--serve"]


@contextlib.contextmanager
def connected(command: str) -> Iterator[Link]:
    def prepare() -> None:
        # It keeps the terminal, to ask for a password, but must outlive Ctrl-C to pass that on.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        end_with_parent(signal.SIGTERM)

    try:
        if not (words := shlex.split(command)):
            raise ValueError("it is empty")
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*words, *_SERVER], stdin=pipe, stdout=pipe, stderr=pipe, preexec_fn=prepare
        )
    except (ValueError, OSError) as error:
        raise UsageError(f"cannot run --via {command!r}: {error}") from error
    assert process.stdin and process.stdout and process.stderr
    # The threads outlive `process`, whose descriptors would go to the next file that is opened.
    link = Link(os.dup(process.stdout.fileno()), os.dup(process.stdin.fileno()))
    complaints = pump(os.dup(process.stderr.fileno()), partial(write_all, 2))
    hello, version = None, messages.own_version()
    try:
        hello = link.receive()
        if not (isinstance(hello, Hello) and hello.version.split()[-1:] == version.split()[-1:]):
            raise UsageError(
                f"`{command}` has kernelwatch {getattr(hello, 'version', '?')}, and this is "
                f"{version}. Install the same on both machines"
            )
        yield link
    except LinkClosed as error:
        if hello:
            raise UsageError(f"lost the connection of `{command}`: {error}") from error
        raise UsageError(
            f"`{command}` did not start kernelwatch {version}. It must be installed there, in the "
            f"same version, and be on the PATH: try `{command} kernelwatch --version`"
        ) from error
    finally:
        if hello:
            link.send(Closed())
        for seconds, end in ((1, process.terminate), (GRACE_SECONDS + 1, process.kill)):
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                end()
        complaints.join(1)


@dataclass
class Call:
    link: Link
    request: Request
    project: Project | None  # the doctor needs none
    commits: Sequence[str]  # that the command may check out

    def run(self, watches: bool, say: Callable[[str], None]) -> int:
        self.link.send(self.request)
        try:
            return self._relay(lambda held: self._mirror(held, watches, say))
        except KeyboardInterrupt:
            # The command's last words and files still come back.
            self.link.send(messages.Interrupt())
            with contextlib.suppress(UsageError):
                self._relay(lambda _: None, patience=GRACE_SECONDS + 1)
            raise

    def _relay(self, mirror: Callable[[Held], None], patience: float | None = None) -> int:
        while True:
            match self.link.receive(patience):
                case messages.Holdings(held):
                    mirror(held)
                case Output(int(stream), content) if stream in (1, 2):
                    write_all(stream, content)
                case Output(str(name), content) if name in self.request.files:
                    with writing(path := Path(self.request.files[name])):
                        write_atomically(path, content)
                case Exit(int(code), rechecks):
                    self._keep(rechecks)
                    return code
                case Exit(why):
                    raise UsageError(f"the other side could not go on: {why}")
                case _:
                    raise UsageError("the other side sent something that was not asked for")

    def _keep(self, rechecks: dict[str, list[Recheck]]) -> None:
        for machine, found in rechecks.items():
            if not self.request.results or "/" in machine or machine in ("", ".", ".."):
                raise UsageError(f"the other side sent results for {machine!r}, which were refused")
            with writing(folder := Path(self.request.results, machine)):
                add_rechecks(folder, found)

    def _mirror(self, held: Held, watches: bool, say: Callable[[str], None]) -> None:
        if (project := self.project) is None:
            self.link.send(messages.Update())
            return
        root = project.git.folder.resolve()
        reports = [Path(each).resolve() for each in self.request.files.values()]
        saves = Saves(project, reports) if watches and (root / ".git").exists() else None

        def send() -> int:
            left_out = [*reports, *(root / name for name in (saves.left_out if saves else ()))]
            update = snapshot(project, self.commits, held, left_out)
            held.update(update.held)
            return self.link.send(update)

        say(f"Sending {format_value(send(), 'bytes')}")
        if saves:
            in_background(lambda: self.link.inbox.put(_on_each_save(saves, send)))


def _on_each_save(saves: Saves, send: Callable[[], object]) -> Closed:
    """Returns only if it cannot go on, since the other side would then judge old code."""
    while True:
        try:
            saves.wait()
            saves.take()
            send()
        except Exception as error:
            # Unless a file changed while it was being read.
            if not saves.has_new(relists=True):
                return Closed(f"a save could not be sent: {error}")
