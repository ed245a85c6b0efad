"""The files of a commit, or of the working tree. Nothing here changes the index or the stash."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kernelwatch.git.command import Git, GitError

ACCEPT_TRAILER = "Kernelwatch-Accept"
UNCOMMITTED = "uncommitted"
_ABSENT, _LINK = "000000", "120000"


@dataclass(frozen=True)
class Revision:
    git: Git
    commit: str | None  # None: the working tree, with its untracked files but not its ignored ones

    def files(self, *pathspecs: str) -> list[str]:
        if self.commit is None:
            listing = self.git.raw("ls-files", "-zco", "--exclude-standard", "--", *pathspecs)
        else:
            listing = self.git.raw("ls-tree", "-zr", "--name-only", self.commit, "--", *pathspecs)
        return [name for name in dict.fromkeys(os.fsdecode(listing).split("\0")) if name]

    def read(self, path: str) -> bytes | None:
        try:
            if self.commit is None:
                return (self.git.folder / path).read_bytes()
            return self.git.raw("cat-file", "blob", f"{self.commit}:{path}")
        except (OSError, GitError):
            return None

    def folder_id(self, path: str) -> str | None:
        """Two folders with the same files have one id. A folder that git does not know has none."""
        if self.commit is None and has_edits(self.git, [path]):
            return UNCOMMITTED
        name = f"{self.commit or 'HEAD'}:{'' if path == '.' else path}"
        return self.git.ask("rev-parse", "--verify", "--quiet", name) or None

    def export(self, destination: Path, *pathspecs: str) -> None:
        """`pathspecs` narrow the working tree, whose untracked files may be large."""
        destination.mkdir(parents=True, exist_ok=True)
        if self.commit is not None:
            with tempfile.TemporaryDirectory() as scratch:
                index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
                self.git("read-tree", self.commit, stdin=b"", **index)
                self.git("checkout-index", "--all", f"--prefix={destination}/", stdin=b"", **index)
            return
        for name in self.files(*pathspecs):
            source, target = self.git.folder / name, destination / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                # Its target may lie outside the pathspecs.
                target.symlink_to(os.path.realpath(source))
            elif source.is_file():
                shutil.copy(source, target)
            elif (source / ".git").exists():
                Revision(Git(source), None).export(target)


def has_edits(git: Git, pathspecs: Iterable[str]) -> bool:
    paths = [*pathspecs, ":(exclude,glob)**/__pycache__/**"]
    return bool(git.ask("status", "--porcelain", "--untracked-files=all", "--", *paths))


def accepted_patterns(git: Git, base: str, head: str) -> list[str]:
    """Reads the patterns from the messages of the commits that `head` adds to `base`."""
    prefix = f"{ACCEPT_TRAILER.lower()}:"
    # Any line counts, since squashing commits buries and indents their trailers.
    messages = git.raw("log", "--format=%B", f"{base}..{head}")
    lines = map(str.strip, messages.decode(errors="replace").splitlines())
    patterns = [line[len(prefix) :].strip() for line in lines if line.lower().startswith(prefix)]
    return [pattern for pattern in patterns if pattern]


@dataclass(frozen=True)
class File:
    path: str
    mode: str
    blob: str

    @property
    def is_link(self) -> bool:
        return self.mode == _LINK


def file_changes(git: Git, commits: Iterable[str]) -> Iterator[tuple[str, list[File], list[File]]]:
    """Yields each known commit, with the files removed and added since the one before."""
    names = "".join(f"{commit}\n" for commit in commits if commit.isalnum()).encode()
    listing = git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=names)
    known = [line.split()[0] for line in listing.splitlines() if line.endswith(" commit")]
    if not known:
        return
    entries = os.fsdecode(git.raw("ls-tree", "-rz", "--full-tree", known[0])).split("\0")[:-1]
    described = (entry.split("\t", 1) for entry in entries)
    yield known[0], [], [File(path, *facts.split()[::2]) for facts, path in described]

    # git takes a second commit on a line for the parent of the first.
    pairs = "".join(f"{new} {old}\n" for old, new in pairwise(known)).encode()
    options = ["--stdin", "--always", "-r", "-z", "--no-renames", "--ignore-submodules=none"]
    fields = iter(os.fsdecode(git.raw("diff-tree", *options, stdin=pairs)).split("\0")[:-1])
    field = next(fields, None)
    while field is not None:
        commit, removed, added = field, [], []
        while (field := next(fields, None)) is not None and field.startswith(":"):
            old_mode, new_mode, old_blob, new_blob, _ = field[1:].split()
            path = next(fields)
            if old_mode != _ABSENT:
                removed.append(File(path, old_mode, old_blob))
            if new_mode != _ABSENT:
                added.append(File(path, new_mode, new_blob))
        yield commit, removed, added
