"""Places results on the first-parent history of a git branch."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.git.command import Git, GitError
from kernelwatch.store.result_file import Run


@dataclass(frozen=True)
class Commit:
    hash: str
    date: int
    subject: str


@dataclass(frozen=True)
class Mainline:
    branch: str
    commits: tuple[Commit, ...]
    """Oldest first."""
    reachable: frozenset[str]
    """The commits of every branch and tag."""

    def ranks(self, runs: Sequence[Run]) -> dict[str, int]:
        """Each run's index in `commits`, for runs in date order. Side branches get none.

        Results from before a shallow clone's start, or newer than the clone, rank off either end.
        """
        indices = {commit.hash: index for index, commit in enumerate(self.commits)}
        ranks = {run.commit: indices[run.commit] for run in runs if run.commit in indices}
        dates = Counter(commit.date for commit in self.commits)
        # Rebasing and amending keep the author date, which is the date that asv stores.
        successors = {
            commit.date: index
            for index, commit in enumerate(self.commits)
            if dates[commit.date] == 1 and commit.hash not in ranks
        }
        unknown = [run for run in runs if run.commit not in self.reachable]
        for run in reversed(unknown):
            if (index := successors.pop(int(run.date), None)) is not None:
                ranks[run.commit] = index
        older = [run for run in unknown if run.date < self.commits[0].date]
        newer = [run for run in unknown if run.date > self.commits[-1].date]
        for first, beyond in ((-len(older), older), (len(self.commits), newer)):
            unrelated = (run for run in beyond if int(run.date) not in dates)
            ranks.update({run.commit: rank for rank, run in enumerate(unrelated, first)})
        return ranks


def read_mainline(repository: Path, branch: str | None, measured: Set[str]) -> Mainline | None:
    """`branch`, or the usual branch with the most results. None without git or such a branch."""
    names = [branch] if branch else ["main", "master"]
    candidates = [*names, *(f"origin/{name}" for name in names)]
    name: str = ""
    line: tuple[Commit, ...] = ()
    for candidate in [*candidates, "HEAD"]:
        if candidate == "HEAD" and branch and not line:
            return None
        commits = _first_parents(repository, candidate)
        # Work on top of the branch continues its history.
        continues = not line or line[-1] in commits[:-1]
        if continues or (not branch and _count(commits, measured) > _count(line, measured)):
            name, line = candidate, commits
    if not line:
        return None
    return Mainline(name, line, frozenset(_git(repository, "rev-list", "--all").split()))


def read_branch(repository: Path, branch: str) -> Mainline | None:
    """Exactly `branch`, without any work on top of it. None without git or such a branch."""
    line = _first_parents(repository, branch)
    reachable = frozenset(_git(repository, "rev-list", "--all").split())
    return Mainline(branch, line, reachable) if line else None


def is_shallow(repository: Path) -> bool:
    return _git(repository, "rev-parse", "--is-shallow-repository").strip() == "true"


def commit_named(repository: Path, name: str) -> str | None:
    found = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    return found.strip() or None


def _count(commits: Sequence[Commit], measured: Set[str]) -> int:
    return sum(commit.hash in measured for commit in commits)


def _first_parents(repository: Path, name: str) -> tuple[Commit, ...]:
    options = ["--first-parent", "--reverse", "--no-show-signature", "-z", "--format=%H,%at,%s"]
    log = _git(repository, "log", *options, "--encoding=UTF-8", "--end-of-options", name, "--")
    entries = (entry.split(",", 2) for entry in log.split("\0") if entry)
    return tuple(Commit(commit, int(date or 0), subject) for commit, date, subject in entries)


def _git(repository: Path, *arguments: str) -> str:
    """Empty if git is missing or fails."""
    try:
        return Git(repository).raw(*arguments).decode(errors="replace")
    except GitError:
        return ""
