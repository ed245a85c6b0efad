"""Runs each command in a fork of a process that has done the imports, which halves its cost."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from kernelwatch.ci.catch_up import child
from tests.scratch import Scratch

_CONTEXT = multiprocessing.get_context("forkserver")
_COMMANDS = ("gate", "bisect", "catch_up", "changes", "results")
_ASV = ("asv.main", "kernelwatch.plugin.hooks", "scipy.special")
_CONTEXT.set_forkserver_preload(
    [__name__, *_ASV, *(f"kernelwatch.commands.{c}" for c in _COMMANDS)]
)


def _start(arguments, folder, environ, log):
    multiprocessing.set_start_method(None, force=True)
    os.chdir(folder)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    # The commands that catch-up starts are forked too.
    child.subprocess = SimpleNamespace(**vars(subprocess) | {"run": _fork})
    _as_command(arguments, environ)


def _fork(command, env, **_):
    process = multiprocessing.get_context("fork").Process(
        target=_as_command, args=(command[2:], env)
    )
    process.start()
    process.join()
    return subprocess.CompletedProcess(command, process.exitcode)


def _as_command(arguments, environ):
    os.environ.clear()
    os.environ.update(environ)
    sys.path[:0] = filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = list(arguments)
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class WarmScratch(Scratch):
    def run(self, *arguments, expect=0, **environ):
        # These act when Python starts.
        if arguments[0] not in ("kernelwatch", "asv") or any("PYTHON" in name for name in environ):
            return super().run(*arguments, expect=expect, **environ)
        with tempfile.NamedTemporaryFile() as log:
            options = list(map(str, arguments)), self.root, self.environ | environ, log.name
            process = _CONTEXT.Process(target=_start, args=options)
            process.start()
            process.join()
            output = Path(log.name).read_text(encoding="utf-8")
        assert process.exitcode == expect, f"exit code {process.exitcode}:\n{output}"
        return output
