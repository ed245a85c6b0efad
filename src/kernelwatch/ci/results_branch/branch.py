"""The results branch on origin. It is read and written without touching the checkout."""

import io
import os
import random
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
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
_DEFAULT_FILTER = "remote.origin.partialclonefilter"
_SETTINGS = "GIT_CONFIG_PARAMETERS"  # what `git -c` sets


def fetch_from_origin(git: Git, wanted: Iterable[str], *options: str, **environ: str) -> None:
    had_filter = git.ask("config", _DEFAULT_FILTER)
    request = "fetch", "--quiet", "--no-tags", "--recurse-submodules=no", *options, "origin"
    try:
        git.raw(*request, *wanted, stdin=b"", **environ)
    finally:
        if not had_filter:
            # git would apply our filter to the user's own fetches too.
            git.ask("config", "--unset", _DEFAULT_FILTER)


class Snapshot:
    """`commit` is None before the branch's first."""

    def __init__(self, git: Git, commit: str | None) -> None:
        self._git, self.commit = git, commit
        self.listing = git("ls-tree", "-r", "-z", "--full-tree", commit) if commit else ""
        entries = (entry.split("\t", 1) for entry in self.listing.split("\0") if entry)
        self.ids: Mapping[str, str] = {
            path: about.split()[2]
            for about, path in entries
            if about.startswith("100") and is_stored(path)
        }

    def read(self, paths: Sequence[str]) -> Files:
        if not (wanted := [self.ids[path] for path in paths]):
            return {}
        if absent := self._absent.intersection(wanted):
            # git would ask for each on its own. Origin must not hear that we have their commit.
            settings = os.environ.get(_SETTINGS, "") + " 'fetch.negotiationAlgorithm=noop'"
            unheard = {_SETTINGS: settings.strip()}
            fetch_from_origin(self._git, absent, "--filter=blob:none", **unheard)
            self._absent -= absent
        listed = "".join(f"{each}\n" for each in wanted).encode()
        stream = io.BytesIO(self._git.raw("cat-file", "--batch", stdin=listed))
        files = {}
        for path in paths:
            files[path] = stream.read(int(stream.readline().split()[2]))
            stream.readline()
        return files

    @cached_property
    def _absent(self) -> set[str]:
        objects = self._git("rev-list", "--objects", "--missing=print", f"{self.commit}^{{tree}}")
        return {line[1:] for line in objects.splitlines() if line.startswith("?")}


class ResultsBranch:
    def __init__(self, git: Git, name: str) -> None:
        self._git, self.name = git, name
        self._ref = f"refs/heads/{name}"
        if not git.succeeds("check-ref-format", self._ref):
            raise UsageError(f"{name!r} is not a valid branch name")

    def fetch(self, with_files: bool = False) -> Snapshot:
        """A shallow clone, such as a CI job's, gets no history, and files only as they are read."""
        if self._ref not in self._git("ls-remote", "origin", self._ref).split():
            return Snapshot(self._git, None)
        tracking = f"refs/remotes/origin/{self.name}"
        options = []
        if self._git.is_shallow():
            options += [] if self._git.succeeds("show-ref", tracking) else ["--depth=1"]
            options += [] if with_files else ["--filter=blob:none"]
        fetch_from_origin(self._git, [f"+{self._ref}:{tracking}"], *options)
        snapshot = Snapshot(self._git, self._git("rev-parse", tracking))
        if any(path.rpartition("/")[2] == "asv.conf.json" for path in snapshot.ids):
            raise UsageError(f"the branch {self.name} holds the project, not its results")
        return snapshot

    def store(self, source: Copy, warn: Warn) -> list[str]:
        """Adds `source` in one commit, and returns the paths that changed. It never forces."""
        snapshot, pushes, refusals = self.fetch(), 0, 0
        while changes := self._written(updates(snapshot, source, warn)):
            commit = self._commit(snapshot, changes)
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

    def _written(self, files: Iterable[tuple[str, bytes | None]]) -> dict[str, str | None]:
        """Gives the files to git, and returns their ids. None stays None."""
        with tempfile.TemporaryDirectory() as scratch:
            drafts: dict[str, Path | None] = {}
            for number, (path, content) in enumerate(files):
                draft = Path(scratch, str(number))
                draft.write_bytes(content or b"")
                drafts[path] = None if content is None else draft
            listed = os.fsencode("".join(f"{draft}\n" for draft in drafts.values() if draft))
            ids = self._git("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=listed)
        remaining = iter(ids.split())
        return {path: next(remaining) if draft else None for path, draft in drafts.items()}

    def _commit(self, parent: Snapshot, changes: Mapping[str, str | None]) -> str:
        git = self._git
        # Mode 0 removes a path. `read-tree` would download the files that the clone lacks.
        entries = parent.listing + "".join(
            f"{_REGULAR_FILE} {blob}\t{path}\0" if blob else f"0 {parent.ids[path]}\t{path}\0"
            for path, blob in changes.items()
        )
        with tempfile.TemporaryDirectory() as scratch:
            index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
            git("update-index", "-z", "--index-info", stdin=os.fsencode(entries), **index)
            tree = git("write-tree", "--missing-ok", stdin=b"", **index)
        machines = sorted({path.partition("/")[0] for path in changes if "/" in path})
        message = f"Store results of {', '.join(machines)}" if machines else "Store the suite"
        is_known = all(git.succeeds("var", f"GIT_{role}_IDENT") for role in _ROLES)
        identity = {} if is_known else _IDENTITY
        parents = ["-p", parent.commit] if parent.commit else []
        return git("commit-tree", *parents, tree, stdin=os.fsencode(message), **identity)
