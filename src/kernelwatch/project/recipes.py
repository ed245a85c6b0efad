"""All that decides what a build makes, besides the commit."""

import functools
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from kernelwatch.model.hashes import short_hash

# A build may read any variable. These differ from one shell or job to the next, and steer none.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|STY|DISPLAY|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
    r"|(TERM|TMUX|WINDOW)\w*|(SSH|XDG_SESSION|DBUS|VSCODE|KERNELWATCH)_\w+"
    r"|(GITHUB|RUNNER|ACTIONS|CI|BUILDKITE|SLURM)_\w+"
)
_TOOLS = "cc", "c++", "gcc", "g++", "clang", "nvcc", "hipcc", "rustc", "cmake"
_LIST_LIBRARIES = (
    "import glob, sys; print([sorted(glob.glob('*-info', root_dir=p)) for p in sys.path if p])"
)


def surroundings(environ: Mapping[str, str]) -> str:
    """Hashes the variables, the compilers and the machine."""
    variables = sorted(item for item in environ.items() if not _INCIDENTAL.fullmatch(item[0]))
    toolkit = Path(environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    folders = os.pathsep.join([*os.get_exec_path(environ), str(toolkit)])
    tools = (Path(found).stat() for tool in _TOOLS if (found := shutil.which(tool, path=folders)))
    return short_hash(variables, [(t.st_size, t.st_mtime) for t in tools], platform.node())


@functools.cache
def libraries_of(python: str) -> str:
    """Hashes the names and versions of what the interpreter has installed."""
    listed = subprocess.run([python, "-c", _LIST_LIBRARIES], capture_output=True, check=False)
    return short_hash(python, listed.stdout)
