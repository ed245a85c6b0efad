"""Calls some cases of a recorded file twice: replay.py FILE ANSWERS PACKAGES CASE...

It appends a line to ANSWERS for each, with the kernels of either call or with an error. It stops
at an error, after which a process cannot be trusted.
"""

import faulthandler
import json
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

from kernelwatch.worker.recording.watcher import Watcher, leave_large_imports_unwatched

_MOST_SECONDS = 300


def kernels_of(kind: Any, packages: list[str]) -> list[str]:
    # An earlier case may have set it.
    torch.backends.cuda.matmul.allow_tf32 = False
    (watcher := Watcher(packages, [], on_first_call=bool)).start()
    try:
        (instance := kind()).setup()
        instance.time_call()
    finally:
        cases = watcher.stop().cases.values()
    if not cases:
        raise LookupError("it made no call that could be rebuilt")
    return sorted({kernel for case in cases for cost in case.costs for kernel in cost.kernels})


def main(file: str, answers: str, packages: str, *names: str) -> None:
    leave_large_imports_unwatched()
    kinds = runpy.run_path(file)
    for name in names:
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        answer: list[list[str]] | str
        try:
            answer = [kernels_of(kinds[name], packages.split(",")) for _ in range(2)]
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            answer = f"{type(error).__name__}: {error}".partition("\n")[0]
            answer += f" (in {last.name}, {Path(last.filename).name}:{last.lineno})"
        with Path(answers).open("a") as stream:
            stream.write(json.dumps(answer) + "\n")
        if isinstance(answer, str):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
