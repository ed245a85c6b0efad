"""Notes a program's calls into the measured packages, from within each of its processes."""

import atexit
import contextlib
import json
import os
import pickle
import sys
from pathlib import Path

from kernelwatch.model.recording import FOLDER_VARIABLE, Recording
from kernelwatch.worker.import_hooks import after_import


def start() -> None:
    """Runs as `sitecustomize`, and then gives way to the environment's own."""
    folder, ours = Path(os.environ[FOLDER_VARIABLE]), sys.modules.pop("sitecustomize")
    sys.path.remove(str(folder))
    after_import("torch", lambda _: _watch(folder))
    with contextlib.suppress(ImportError):
        __import__("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


def _watch(folder: Path) -> None:
    from kernelwatch.worker.recording.watcher import Watcher, leave_large_imports_unwatched

    def save(recording: Recording) -> None:
        if recording.cases or recording.refusals or recording.was_cut_short:
            (folder / f"{os.getpid()}.pickle").write_bytes(pickle.dumps(recording))

    def begin() -> None:
        # A process that is killed leaves this behind.
        watcher = Watcher(packages, functions, lambda: save(Recording(was_cut_short=True)))
        atexit.unregister(finish)
        atexit.register(finish, watcher)
        watcher.start()

    def finish(watcher: Watcher) -> None:
        save(watcher.stop())

    packages, functions = json.loads((folder / "request.json").read_text())
    leave_large_imports_unwatched()
    os.register_at_fork(after_in_child=begin)
    begin()
