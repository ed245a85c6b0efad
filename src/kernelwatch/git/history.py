"""How commits are related, and where the measured ones lie on the first parents of a branch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from kernelwatch.git.command import Git, GitError


@dataclass(frozen=True)
class Commit:
    hash: str
    date: int
    subject: str


@dataclass(frozen=True)
class Mainline:
    branch: str
    commits: tuple[Commit, ...]  # oldest first
    reachable: frozenset[str]  # the commits of every branch and tag
    git: Git

    def positions(self, measured: Mapping[str, float]) -> dict[str, int]:
        """Maps measured commits to indices in `commits`, given their dates. Side branches get none.

        Commits from before a shallow clone's start, or newer than the clone, lie off either end.
        """
        indices = {commit.hash: index for index, commit in enumerate(self.commits)}
        positions = {commit: indices[commit] for commit in measured if commit in indices}
        dates = Counter(commit.date for commit in self.commits)
        # Rebasing and amending keep the author date, which is the date that asv stores.
        successors = {
            commit.date: index
            for index, commit in enumerate(self.commits)
            if dates[commit.date] == 1 and commit.hash not in positions
        }
        unknown = [commit for commit in measured if commit not in self.reachable]
        for commit in reversed(unknown):
            if (index := successors.pop(int(measured[commit]), None)) is not None:
                positions[commit] = index
        older = [commit for commit in unknown if measured[commit] < self.commits[0].date]
        newer = [commit for commit in unknown if measured[commit] > self.commits[-1].date]
        for first, beyond in ((-len(older), older), (len(self.commits), newer)):
            unrelated = (commit for commit in beyond if int(measured[commit]) not in dates)
            positions.update({commit: at for at, commit in enumerate(unrelated, first)})
        return positions


def read_mainline(git: Git, branch: str | None, measured: Set[str]) -> Mainline | None:
    """Reads `branch`, or the usual branch with the most results. Returns None if there is none."""
    names = [branch] if branch else ["main", "master"]
    candidates = [*names, *(f"origin/{name}" for name in names)]
    name: str = ""
    line: tuple[Commit, ...] = ()
    for candidate in [*candidates, "HEAD"]:
        if candidate == "HEAD" and branch and not line:
            return None
        commits = _first_parents(git, candidate)
        # Work on top of the branch continues its history.
        continues = not line or line[-1] in commits[:-1]
        if continues or (not branch and _count(commits, measured) > _count(line, measured)):
            name, line = candidate, commits
    return _mainline(git, name, line)


def read_branch(git: Git, branch: str) -> Mainline | None:
    """Reads exactly `branch`, without any work on top of it. Returns None if there is none."""
    return _mainline(git, branch, _first_parents(git, branch))


def commit_named(git: Git, name: str) -> str | None:
    return git.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") or None


def descendants(git: Git, commit: str, tip: str) -> list[str]:
    """Lists the commits that lead from `commit` to `tip`, oldest first."""
    options = ["--ancestry-path", "--topo-order", "--reverse"]
    return git.ask("rev-list", *options, f"{commit}..{tip}", "--").split()


def newest_first(git: Git, tips: Sequence[str]) -> list[str]:
    """Lists the first parents of the tips, as asv publishes them.

    A commit that is newer than the checkout may bring benchmarks that the checkout lacks, so it is
    left to a later run.
    """
    tips = ["HEAD" if git.succeeds("merge-base", "--is-ancestor", "HEAD", t) else t for t in tips]
    return git("rev-list", "--first-parent", "--date-order", *tips, "--").split()


def rewritten(git: Git, measured: Iterable[str]) -> list[str]:
    """Lists the commits that no branch or tag has any longer. A shallow clone cannot tell."""
    if git.is_shallow():
        return []
    known = set(git("rev-list", "--branches", "--remotes", "--tags", "HEAD", "--").split())
    return sorted(set(measured) - known)


def _mainline(git: Git, name: str, line: tuple[Commit, ...]) -> Mainline | None:
    if not line:
        return None
    return Mainline(name, line, frozenset(git.ask("rev-list", "--all").split()), git)


def _count(commits: Sequence[Commit], measured: Set[str]) -> int:
    return sum(commit.hash in measured for commit in commits)


def _first_parents(git: Git, name: str) -> tuple[Commit, ...]:
    options = ["--first-parent", "--reverse", "--no-show-signature", "-z", "--format=%H,%at,%s"]
    try:
        log = git.raw("log", *options, "--encoding=UTF-8", "--end-of-options", name, "--")
    except GitError:
        return ()
    entries = (entry.split(",", 2) for entry in log.decode(errors="replace").split("\0") if entry)
    return tuple(Commit(commit, int(date or 0), subject) for commit, date, subject in entries)


def parents(git: Git, commit: str) -> list[str]:
    return git("rev-parse", f"{commit}^@").split()


def fork_point(git: Git, one: str, other: str) -> str | None:
    """Returns their newest common ancestor, which may be one of the two."""
    return git.ask("merge-base", one, other) or None


def line_between(git: Git, ancestor: str, tip: str) -> list[str]:
    """Lists the commits from `ancestor` to `tip`, by first parents wherever those lead there."""
    listing = git("rev-list", "--ancestry-path", "--parents", f"{ancestor}..{tip}", "--")
    parents_of = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    line = [tip]
    while line[-1] != ancestor:
        line.append(next(p for p in parents_of[line[-1]] if p == ancestor or p in parents_of))
    return line[::-1]


def subject_of(git: Git, commit: str) -> str:
    return _field(git, commit, "%s")


def committed_at(git: Git, commit: str) -> int:
    """Unlike the author's date, this moves when the commit is rebased or squashed."""
    return int(_field(git, commit, "%ct"))


def _field(git: Git, commit: str, placeholder: str) -> str:
    options = "-1", "--no-show-signature", "--encoding=UTF-8", f"--format={placeholder}"
    return git.raw("log", *options, commit, "--").decode(errors="replace").strip()
