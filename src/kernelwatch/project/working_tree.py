"""Lets asv's environments install the working tree as if it were a commit."""

import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

from kernelwatch.git.trees import Revision


class WorkingTree:
    """Stands in for asv's repository. Making a real commit would leave objects behind in git."""

    def __init__(self, revision: Revision, pathspecs: Sequence[str]) -> None:
        self.hash = uuid.uuid4().hex
        self._revision, self._pathspecs = revision, pathspecs

    def checkout(self, path: str, commit_hash: str) -> None:
        shutil.rmtree(path, ignore_errors=True)
        self._revision.export(Path(path), *self._pathspecs)

    def get_decorated_hash(self, commit_hash: str, hash_length: int = 8) -> str:
        return "the working tree"
