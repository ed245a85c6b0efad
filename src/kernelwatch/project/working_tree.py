"""Stands in for asv's repository. Making a real commit would leave objects behind in git."""

import shutil
from dataclasses import replace
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.git.checkouts import check_out
from kernelwatch.git.trees import Revision, listing


class WorkingTree:
    dvcs = None

    def __init__(self, revision: Revision) -> None:
        self.revision, self._path = revision, revision.git.folder

    def checkout(self, path: str, commit_hash: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        check_out(self.revision, Path(path))
        self.require_unchanged()

    def require_unchanged(self) -> None:
        """A copy is kept under a hash of its files. A log that grows meanwhile does no harm."""
        tracked = set(listing(self.revision.git))
        for name in self.revision.differing(replace(self.revision)):
            if name in tracked or not name.endswith((".log", ".out", ".err", ".txt")):
                raise UsageError(f"{name} changed while the working tree was being copied")

    def get_decorated_hash(self, commit_hash: str, hash_length: int = 8) -> str:
        return "the working tree"
