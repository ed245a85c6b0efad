"""Tells whether two commits differ in anything that is measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelwatch.config.layout import Layout, MeasuredFiles
from kernelwatch.git.command import Git, GitError
from kernelwatch.git.trees import File, file_changes
from kernelwatch.model.hashes import short_hash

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
    measured, total = MeasuredFiles(layout, root), 0
    numbers: dict[int, int] = {}
    ids = {}

    def weight(files: Iterable[File]) -> int:
        """A sum of hashes follows an edit without a look at the other files."""
        return sum(int(short_hash(each), 16) for each in files if each.path in measured)

    try:
        for commit, removed, added in file_changes(Git(root), commits):
            if total := total + weight(added) - weight(removed):
                ids[commit] = numbers.setdefault(total, len(numbers))
    except GitError:
        # There is no repository, or a partial clone lacks the trees.
        return UNKNOWN_SOURCES
    return Sources(ids)
