"""Runs each command in a fork of a process that has done the imports, which halves its cost."""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

from kernelwatch.project import project
from kernelwatch.worker.libraries import installed
from tests.kernelwatch.fake_host import InProcessHost
from tests.kernelwatch.quick_asv import quicken_asv
from tests.scratch import Scratch

_CONTEXT = multiprocessing.get_context("forkserver")
_COMMANDS = ("gate", "bisect", "catch_up", "changes", "doctor", "explain", "export", "results")
_ASV = ("asv.main", "kernelwatch.plugin.hooks", "kernelwatch.plugin.commands.compare")
_CONTEXT.set_forkserver_preload(
    [__name__, *_ASV, "scipy.special", *(f"kernelwatch.commands.{c}" for c in _COMMANDS)]
)
installed()


def _start(arguments, folder, environ, log, host):
    # A collection would copy every page that the fork shares.
    gc.freeze()
    multiprocessing.set_start_method(None, force=True)
    quicken_asv(setattr)
    os.chdir(folder)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    os.environ.clear()
    os.environ.update(environ)
    sys.path[:0] = filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = list(arguments)
    project.LocalHost = host or project.LocalHost
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class WarmScratch(Scratch):
    host = None

    def run(self, *arguments, expect=0, **environ):
        # These act when Python starts.
        if arguments[0] not in ("kernelwatch", "asv") or any("PYTHON" in name for name in environ):
            return super().run(*arguments, expect=expect, **environ)
        with tempfile.NamedTemporaryFile() as log:
            words = list(map(str, arguments))
            options = words, self.root, self.environ | environ, log.name, self.host
            process = _CONTEXT.Process(target=_start, args=options)
            process.start()
            process.join()
            output = Path(log.name).read_text(encoding="utf-8")
        assert process.exitcode == expect, f"exit code {process.exitcode}:\n{output}"
        return output


class FakeScratch(WarmScratch):
    """Its commands start no workers, so it suits the tests of what they decide."""

    host = InProcessHost
