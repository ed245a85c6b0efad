"""The other end of `--via`: it mirrors the project, and runs the command in the mirror."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import termios
import threading
import tty
from functools import partial
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.model.mirrored import MIRROR_VARIABLE
from kernelwatch.remote import lifetimes, messages
from kernelwatch.remote.link import Link, LinkClosed, pump
from kernelwatch.remote.messages import Exit, Output, Request, Update
from kernelwatch.remote.mirror import Mirror, claimed
from kernelwatch.store.rechecks import Recheck, read_rechecks

PROGRAM = [sys.executable, "-P", "-m", "kernelwatch"]
_POLL_SECONDS = 0.05


def serve() -> int:
    if os.isatty(0):
        tty.setraw(0)
    link = Link(0, 1)
    # Under a plain `env`, Ctrl-C reaches this process too. The client's word counts.
    signal.signal(signal.SIGINT, lambda *_: None)
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda *_: link.inbox.put(messages.Closed()))
    os.environ["GIT_LFS_SKIP_SMUDGE"] = "1"
    lifetimes.adopt_orphans()
    link.send(messages.Hello(messages.own_version()))
    with contextlib.suppress(LinkClosed):
        try:
            ending = _answer(link)
        except LinkClosed:
            raise
        except (UsageError, OSError) as error:
            ending = Exit(str(error))
        link.send(ending)
        while True:
            link.receive()
    return 0


def _answer(link: Link) -> Exit:
    request = link.receive()
    assert isinstance(request, Request)
    with claimed(request.project) as mirror:
        link.send(messages.Holdings(mirror.held()))
        if not isinstance(update := link.receive(), Update):
            return Exit("it was interrupted")
        mirror.apply(update)
        before = _rechecks(request, mirror)
        code = _run(link, request, mirror)
        new = {m: r[len(before.get(m, ())) :] for m, r in _rechecks(request, mirror).items()}
        return Exit(code if code >= 0 else f"the command was killed by signal {-code}", new)


def _rechecks(request: Request, mirror: Mirror) -> dict[str, list[Recheck]]:
    folders = mirror.place_of(request.results).glob("*/") if request.results else ()
    return {each.name: list(read_rechecks(each)) for each in folders}


def _run(link: Link, request: Request, mirror: Mirror) -> int:
    shutil.rmtree(reports := mirror.folder / "reports", ignore_errors=True)
    files, sent = {name: reports / name for name in request.files}, dict[str, object]()

    def send_files() -> None:
        for name, path in files.items():
            with contextlib.suppress(FileNotFoundError):
                facts = path.stat()
                if sent.get(name) != (stamp := (facts.st_ino, facts.st_ctime_ns, facts.st_size)):
                    sent[name] = stamp
                    link.send(Output(name, path.read_bytes()))

    process, pumps = _start(link, request, mirror, files)
    try:
        while process.poll() is None:
            if isinstance(message := link.receive(_POLL_SECONDS), messages.Interrupt):
                break
            if isinstance(message, Update):
                mirror.apply(message)
            send_files()
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(lifetimes.GRACE_SECONDS)
        process.kill()
        process.wait()
        lifetimes.kill_descendants()
    for thread in pumps:
        thread.join(lifetimes.GRACE_SECONDS)
    send_files()
    return process.returncode


def _start(
    link: Link, request: Request, mirror: Mirror, files: dict[str, Path]
) -> tuple[subprocess.Popen[bytes], list[threading.Thread]]:
    streams = {n: os.openpty() if n in request.terminals else os.pipe() for n in (1, 2)}
    for number, size in request.terminals.items():
        tty.setraw(streams[number][1])
        termios.tcsetwinsize(streams[number][1], size)
    replaced = request.replaced | {name: str(path) for name, path in files.items()}
    (folder := mirror.place_of(request.folder)).mkdir(parents=True, exist_ok=True)
    name, *rest = request.arguments
    environ = {**os.environ, "PYTHONIOENCODING": request.encoding, "PWD": str(folder)}
    process = subprocess.Popen(
        [*PROGRAM, name, f"--via-arrived={json.dumps(replaced)}", *rest],
        cwd=folder,
        env={**environ, MIRROR_VARIABLE: str(mirror.place_of("/"))},
        stdin=subprocess.DEVNULL,
        # Two terminals are taken for one, which keeps the order of their lines.
        stdout=streams[2 if len(request.terminals) == 2 else 1][1],
        stderr=streams[2][1],
        start_new_session=True,
        preexec_fn=lambda: lifetimes.end_with_parent(signal.SIGINT),
    )
    for _, theirs in streams.values():
        os.close(theirs)
    return process, [pump(streams[n][0], partial(_send_output, link, n)) for n in streams]


def _send_output(link: Link, stream: int, content: bytes) -> None:
    link.send(Output(stream, content))
