"""The results branch on origin. It is read and written without touching the checkout."""

import io
import os
import random
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelwatch.ci.results_branch.copies import Copy, updates
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git, GitError
from kernelwatch.store.files import Warn
from kernelwatch.store.merge import Files, is_stored

# A push that lost a race means that another one won, so this many runners can store at once.
_MOST_PUSHES = 30
_MOST_REFUSALS = 3
_REGULAR_FILE = "100644"
_ROLES = ("AUTHOR", "COMMITTER")
_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in _ROLES
    for key, value in (("NAME", "kernelwatch"), ("EMAIL", "kernelwatch@example.invalid"))
}


class Snapshot:
    """The branch at one commit, or at None before its first."""

    def __init__(self, git: Git, commit: str | None) -> None:
        self._git, self.commit = git, commit
        listing = git("ls-tree", "-r", "-z", "--full-tree", commit) if commit else ""
        entries = (entry.split("\t", 1) for entry in listing.split("\0") if entry)
        self.ids: Mapping[str, str] = {
            path: about.split()[2]
            for about, path in entries
            if about.startswith("100") and is_stored(path)
        }

    def read(self, paths: Sequence[str]) -> Files:
        wanted = "".join(f"{self.ids[path]}\n" for path in paths).encode()
        stream = io.BytesIO(self._git.raw("cat-file", "--batch", stdin=wanted))
        files = {}
        for path in paths:
            files[path] = stream.read(int(stream.readline().split()[2]))
            stream.readline()
        return files


class ResultsBranch:
    def __init__(self, git: Git, name: str) -> None:
        self._git, self.name = git, name
        self._ref = f"refs/heads/{name}"
        if not git.succeeds("check-ref-format", self._ref):
            raise UsageError(f"{name!r} is not a valid branch name")

    def fetch(self) -> Snapshot:
        if self._ref not in self._git("ls-remote", "origin", self._ref).split():
            return Snapshot(self._git, None)
        tracking = f"refs/remotes/origin/{self.name}"
        self._git("fetch", "--quiet", "--no-tags", "origin", f"+{self._ref}:{tracking}")
        snapshot = Snapshot(self._git, self._git("rev-parse", tracking))
        if any(path.rpartition("/")[2] == "asv.conf.json" for path in snapshot.ids):
            raise UsageError(f"the branch {self.name} holds the project, not its results")
        return snapshot

    def store(self, source: Copy, warn: Warn) -> list[str]:
        """Adds `source` in one commit, and returns the paths that changed. It never forces."""
        snapshot, pushes, refusals = self.fetch(), 0, 0
        while changes := dict(updates(snapshot, source, warn)):
            commit = self._commit(snapshot.commit, changes)
            try:
                self._git("push", "--quiet", "origin", f"{commit}:{self._ref}")
                break
            except GitError:
                time.sleep(random.uniform(0.1, 1))
                parent, snapshot = snapshot.commit, self.fetch()
                pushes, refusals = pushes + 1, refusals + (snapshot.commit == parent)
                if pushes == _MOST_PUSHES or refusals == _MOST_REFUSALS:
                    raise
        return list(changes)

    def _commit(self, parent: str | None, changes: Mapping[str, bytes | None]) -> str:
        git = self._git
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
            git.raw("read-tree", parent or "--empty", stdin=b"", **index)
            entries = []
            for path, content in changes.items():
                blob = git("hash-object", "-w", "--stdin", stdin=content or b"")
                # Mode 0 removes the path.
                entries.append(f"{0 if content is None else _REGULAR_FILE} {blob}\t{path}\0")
            git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)), **index)
            tree = git("write-tree", stdin=b"", **index)
        machines = sorted({path.partition("/")[0] for path in changes if "/" in path})
        message = f"Store results of {', '.join(machines)}" if machines else "Store the suite"
        is_known = all(git.succeeds("var", f"GIT_{role}_IDENT") for role in _ROLES)
        identity = {} if is_known else _IDENTITY
        parents = ["-p", parent] if parent else []
        return git("commit-tree", *parents, tree, stdin=os.fsencode(message), **identity)
