"""Another machine, as far as a command can tell: its own PATH, cache and working folder."""

import contextlib
import sys
import textwrap
import time
from pathlib import Path

# It leaves a daemon, tells that it has begun, and answers an interrupt with a pass.
ENDLESS = """
import json, os, pathlib, subprocess, sys, time
report = pathlib.Path(json.loads(sys.argv[2].partition("=")[2])["json"])
report.parent.mkdir()
subprocess.Popen(["sleep", "600"], start_new_session=True)
try:
    report.write_text('{"exit_code": 0}')
    time.sleep(600)
except KeyboardInterrupt:
    print("last words")
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Far:
    def __init__(self, root):
        self.root, self.program = root, root / "bin/kernelwatch"
        self.program.parent.mkdir(parents=True)
        (root / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None")
        variables = f"PATH={root}/bin:/usr/bin:/bin XDG_CACHE_HOME={root}/cache PYTHONPATH={root}"
        self.command = f"env -C {root} {variables} CUDA_VISIBLE_DEVICES= OPENBLAS_NUM_THREADS=1"
        self.install()

    def install(self, stand_in=None, patch=""):
        """`stand_in` is a program that runs in place of the subcommand."""
        lines = [f"#!{sys.executable}", "from kernelwatch.remote import link, messages, server"]
        if stand_in:
            lines.append(f"server.PROGRAM[2:] = '-c', {textwrap.dedent(stand_in)!r}")
        lines += [patch, "from kernelwatch.cli import main", "raise SystemExit(main())"]
        self.program.write_text("\n".join(lines))
        self.program.chmod(0o755)

    def processes(self):
        """Maps the ids of those that live there to their command lines."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"XDG_CACHE_HOME={self.root}/".encode() in (process / "environ").read_bytes():
                    found[int(process.name)] = (process / "cmdline").read_text()
        return found

    def copies(self):
        return sorted(each.parent.name for each in self.root.glob("cache/*/mirrors/*/*/lock"))
