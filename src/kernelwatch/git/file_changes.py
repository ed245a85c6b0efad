"""Follows a repository's files through many commits, with a few runs of git."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from kernelwatch.git.command import Git

_ABSENT, _LINK = "000000", "120000"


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
