"""Explains a broken asv.conf.json under asv's own commands.

asv reads the file before it loads any plugin, and ends in a traceback. So kernelwatch.pth, which
Python runs at start-up, makes this the last resort of a process that was started as asv.
"""

import sys
import traceback
from pathlib import Path
from types import TracebackType

from kernelwatch.errors import UsageError
from kernelwatch.project.config import check_file
from kernelwatch.report.terminal import show


def explain(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    frames = (frame for frame, _ in traceback.walk_tb(trace))
    main = next((frame for frame in frames if frame.f_globals.get("__name__") == "asv.main"), None)
    try:
        if main is not None and "args" in main.f_locals and isinstance(error, Exception):
            check_file((config := main.f_locals["args"].config) and Path(config))
    except UsageError as problem:
        show(f"kernelwatch: {problem}", sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
