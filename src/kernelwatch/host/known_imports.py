"""Remembers for a day what each part of a suite imports, so that the next command preloads it."""

import contextlib
import datetime
import json
from dataclasses import asdict
from pathlib import Path

from kernelwatch.host.caches import cache_root
from kernelwatch.model.hashes import short_hash
from kernelwatch.worker.messages import Imports


class KnownImports:
    """It only saves time. Whether a library is fit to be preloaded is found out anew each time."""

    def __init__(self, key: object) -> None:
        today = datetime.datetime.now(datetime.UTC).date()
        self._file = cache_root() / "imports" / short_hash(key, str(Path.cwd()), str(today))
        self.imports, self.refused = Imports([], {}, []), list[str]()
        with contextlib.suppress(OSError, ValueError, TypeError):
            imports, self.refused = json.loads(self._file.read_bytes())
            self.imports = Imports(**imports)

    def save(self, refused: list[str]) -> None:
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(exist_ok=True)
            self._file.write_text(json.dumps([asdict(self.imports), refused]))
