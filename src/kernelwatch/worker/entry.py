"""The script that every benchmark process starts from. It is run by path, in any interpreter.

entry.py serve NVML DESCRIPTOR be the fork server; NVML is the file of the caller's pynvml
entry.py once NVML FILE        answer the job in this pickle file, and write the reply over it
entry.py pinned PINS ARGS...   run a Python script with the measured packages pinned
"""

import importlib.util
import json
import pickle
import runpy
import sys
from pathlib import Path


def _import_by_location(name: str, location: Path) -> None:
    """Its folder may also hold the working tree's measured package, or another torch."""
    spec = importlib.util.spec_from_file_location(name, location)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])


def main() -> None:
    _import_by_location("kernelwatch", Path(__file__).parents[1] / "__init__.py")
    from multiprocessing.connection import Connection

    from kernelwatch.model.build import Tree
    from kernelwatch.worker import accelerators, forkserver, loop, pinning

    accelerators.keep_jax_from_reserving_memory()
    mode, argument, *rest = sys.argv[1:]
    if mode != "pinned" and importlib.util.find_spec("pynvml") is None:
        _import_by_location("pynvml", Path(argument))
    if mode == "serve":
        forkserver.serve(Connection(int(rest[0])), loop.work)
    elif mode == "once":
        file = Path(rest[0])
        spec, task = pickle.loads(file.read_bytes())
        folder = str(file.parent)
        loop.serve(spec, folder, iter([task]), lambda reply: file.write_bytes(pickle.dumps(reply)))
    else:
        pinning.pin(Tree(json.loads(argument)))
        sys.argv = rest
        runpy.run_path(rest[0], run_name="__main__")


if __name__ == "__main__":
    main()
