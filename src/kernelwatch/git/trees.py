"""The files of a commit, or of the working tree. Nothing here changes the index or the stash."""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from kernelwatch.git.command import Git, GitError
from kernelwatch.model.hashes import short_hash
from kernelwatch.model.limits import LARGE_FILE_BYTES

ACCEPT_TRAILER = "Kernelwatch-Accept"
LINK, SUBMODULE = "120000", "160000"
_ABSENT = "000000"


@dataclass(frozen=True)
class File:
    path: str
    mode: str
    blob: str


@dataclass(frozen=True)
class Revision:
    git: Git
    commit: str | None  # None: the working tree, with its untracked files but not its ignored ones
    outputs: tuple[str, ...] = ()  # asv's own folders, which are no part of it

    @cached_property
    def entries(self) -> dict[str, File]:
        """The working tree is read once, when this is first asked for."""
        found = _in_commit(self.git, self.commit) if self.commit else self._on_disk()
        left_out = tuple(f"{folder}/" for folder in self.outputs)
        return {each.path: each for each in found if not each.path.startswith(left_out)}

    @property
    def content_id(self) -> str:
        return short_hash(sorted(map(repr, self.entries.values())))

    def files(self) -> list[str]:
        return list(self.entries)

    def read(self, path: str) -> bytes | None:
        try:
            if self.commit is None:
                return (self.git.folder / path).read_bytes()
            return self.git.raw("cat-file", "blob", f"{self.commit}:{path}")
        except (OSError, GitError):
            return None

    def folder_id(self, path: str) -> str | None:
        """Two folders with the same files have one id. A folder that git does not know has none."""
        start = "" if path == "." else f"{path}/"
        # The folder may also be a submodule, or lie in one.
        within = [
            (name.removeprefix(start), each.mode, each.blob)
            for name, each in self.entries.items()
            if name.startswith(start) or start.startswith(f"{name}/")
        ]
        return short_hash(sorted(within)) if within else None

    def differing(self, other: "Revision") -> list[str]:
        ours, theirs = self.entries, other.entries
        return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))

    def _on_disk(self) -> Iterator[File]:
        outside = [f":(exclude,literal){folder}" for folder in self.outputs]
        unlike_the_index = set(listing(self.git, "-mo", "--exclude-standard", "--", *outside))
        tracked = {}
        for entry in listing(self.git, "--stage", "-v"):
            facts, path = entry.split("\t", 1)
            tag, mode, blob, _ = facts.split()
            tracked[path] = File(path, mode, blob)
            # git does not look at a file that it was told to assume unchanged.
            if tag != "H" or mode == SUBMODULE or _is_backdated(self.git.folder / path):
                unlike_the_index.add(path)
        yield from (each for path, each in tracked.items() if path not in unlike_the_index)
        for path in (each.rstrip("/") for each in unlike_the_index):
            is_bytecode = "__pycache__" in path.split("/")
            if not is_bytecode and (found := _looked_at(self.git.folder, path, tracked.get(path))):
                yield found


def _is_backdated(path: Path) -> bool:
    """git may overlook an edit that keeps the file's size and time."""
    with contextlib.suppress(OSError):
        facts = path.lstat()
        return facts.st_mtime_ns != facts.st_ctime_ns and facts.st_size <= LARGE_FILE_BYTES
    return False


def listing(git: Git, *options: str) -> list[str]:
    return os.fsdecode(git.raw("ls-files", "-z", *options)).split("\0")[:-1]


def _in_commit(git: Git, commit: str) -> list[File]:
    entries = os.fsdecode(git.raw("ls-tree", "-rz", "--full-tree", commit)).split("\0")[:-1]
    described = (entry.split("\t", 1) for entry in entries)
    return [File(path, *facts.split()[::2]) for facts, path in described]


def _looked_at(checkout: Path, name: str, tracked: File | None) -> File | None:
    """Describes what is on disk as git would, without storing anything."""
    path = checkout / name
    if path.is_symlink():
        return File(name, LINK, blob_id(os.fsencode(path.readlink())))
    if path.is_file():
        facts = path.stat()
        mode = "100755" if facts.st_mode & 0o100 else "100644"
        if facts.st_size > LARGE_FILE_BYTES:
            return File(name, mode, f"{facts.st_size} {facts.st_mtime_ns}")
        return File(name, mode, blob_id(path.read_bytes()))
    if (path / ".git").exists():
        inner = Git(path)
        head = "" if has_edits(inner, ["."]) else inner.ask("rev-parse", "--verify", "HEAD")
        return File(name, SUBMODULE, head or Revision(inner, None).content_id)
    # A submodule that was never fetched is still part of the tree.
    return tracked if tracked and tracked.mode == SUBMODULE and path.is_dir() else None


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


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


def file_changes(git: Git, commits: Iterable[str]) -> Iterator[tuple[str, list[File], list[File]]]:
    """Yields each known commit, with the files removed and added since the one before."""
    names = "".join(f"{commit}\n" for commit in commits if commit.isalnum()).encode()
    listing = git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=names)
    known = [line.split()[0] for line in listing.splitlines() if line.endswith(" commit")]
    if not known:
        return
    yield known[0], [], _in_commit(git, known[0])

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
