"""Tells whether two commits differ in anything that is measured."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.config.layout import Layout, MeasuredFiles
from kernelwatch.git.command import Git, GitError
from kernelwatch.git.trees import File, file_changes

NOTHING_CHANGED = "the package, the suite and the libraries are the same at both commits"


@dataclass(frozen=True)
class Sources:
    # Commits with the same measured files have one id. A commit that is not listed is unknown.
    ids: Mapping[str, int] = field(default_factory=dict)

    def differ(self, before: str, after: str) -> bool | None:
        old, new = self.ids.get(before), self.ids.get(after)
        return None if old is None or new is None else old != new


UNKNOWN_SOURCES = Sources()


def read_sources(
    git: Git | None, layout: Layout, environment: str, commits: Iterable[str]
) -> Sources:
    # With asv's own interpreter as it is, what ran need not be the commit.
    if git is None or environment.startswith("existing"):
        return UNKNOWN_SOURCES
    root = Path(git.ask("rev-parse", "--show-toplevel") or git.folder).resolve()
    tree_hash = _TreeHash(MeasuredFiles(layout, root))
    numbers: dict[tuple[bool, int], int] = {}
    ids = {}
    try:
        for commit, removed, added in file_changes(Git(root), commits):
            tree_hash.count(removed, -1)
            tree_hash.count(added, 1)
            if digest := tree_hash.digest(environment.startswith("kernelwatch")):
                ids[commit] = numbers.setdefault(digest, len(numbers))
    except GitError:
        # There is no repository, or a partial clone lacks the trees.
        return UNKNOWN_SOURCES
    return Sources(ids)


class _TreeHash:
    """Sums of the files' hashes, which follow an edit without a look at the other files."""

    def __init__(self, files: MeasuredFiles) -> None:
        self._files = files
        self._copied = self._built = self._package_files = self._links = 0

    def count(self, files: Iterable[File], sign: int) -> None:
        for file in (each for each in files if self._files.with_a_build(each.path)):
            weight = sign * int.from_bytes(hashlib.sha256(ascii(file).encode()).digest())
            self._built += weight
            if self._files.without_a_build(file.path):
                self._copied += weight
                self._links += sign if file.is_link else 0
                self._package_files += sign if self._files.in_package(file.path) else 0

    def digest(self, in_our_environment: bool) -> tuple[bool, int] | None:
        """Returns None if the commit holds nothing that could have been measured."""
        if self._files.is_copied and in_our_environment:
            if not self._package_files:
                return None
            # A link may lead anywhere in the repository.
            if not self._links:
                return True, self._copied
        return (False, self._built) if self._built else None
