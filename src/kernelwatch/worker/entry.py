"""The script that every benchmark process starts from. It is run by path, in any interpreter.

entry.py serve DESCRIPTOR      be the fork server
entry.py pinned PINS ARGS...   run a Python script with the measured packages pinned
"""

import importlib.util
import json
import runpy
import sys
from pathlib import Path


def _import_harness() -> None:
    # By location: its parent folder may also hold the working tree's measured package.
    location = Path(__file__).parents[1] / "__init__.py"
    spec = importlib.util.spec_from_file_location("kernelwatch", location)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def main() -> None:
    _import_harness()
    from multiprocessing.connection import Connection

    from kernelwatch.worker import forkserver, loop, pinning
    from kernelwatch.worker.suites.asv_classes import AsvSuite

    mode, argument, *rest = sys.argv[1:]
    if mode == "serve":
        forkserver.serve(Connection(int(argument)), lambda jobs: loop.work(jobs, AsvSuite))
    else:
        pinning.pin(json.loads(argument))
        sys.argv = rest
        runpy.run_path(rest[0], run_name="__main__")


if __name__ == "__main__":
    main()
