"""How commits are related, and where the measured ones lie on the first parents of a branch."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from kernelwatch.git.command import Git, GitError
from kernelwatch.model.grouping import grouped


@dataclass(frozen=True)
class Commit:
    hash: str
    date: int
    subject: str
    tree: str = ""


@dataclass(frozen=True)
class Mainline:
    branch: str
    commits: tuple[Commit, ...]  # oldest first
    reachable: frozenset[str]  # the commits of every branch and tag
    git: Git

    def positions(
        self, measured: Mapping[str, float], trees: Mapping[str, str] | None = None
    ) -> dict[str, int]:
        """Maps measured commits, given with their dates, to indices in `commits`.

        A result stands in for a reworded commit, which has the same author date and the same tree.
        `trees` has those of commits that git may not know.
        """
        indices = {commit.hash: index for index, commit in enumerate(self.commits)}
        positions = {commit: indices[commit] for commit in measured if commit in indices}
        vacant = grouped((c for c in self.commits if c.hash not in positions), lambda c: c.date)
        for commit in reversed([each for each in measured if each not in indices]):
            if candidates := vacant.get(int(measured[commit])):
                tree = (trees or {}).get(commit) or tree_of(self.git, commit)
                if len(same := [each for each in candidates if each.tree == tree]) == 1:
                    positions[commit] = indices[same[0].hash]
                    candidates.remove(same[0])
        unknown = (each for each in measured if each not in self.reachable)
        older = [each for each in unknown if measured[each] < self.commits[0].date]
        if older and self.git.is_shallow():
            # Only the dates are left of what lies before such a clone's start.
            return {commit: at for at, commit in enumerate(older, -len(older))} | positions
        return positions


@dataclass(frozen=True)
class Identity:
    """Rewording and rebasing keep a commit's author date, and its edit or its subject."""

    date: int
    edit: str | None = None
    subject: str | None = None

    @classmethod
    def of(cls, git: Git, commit: Commit) -> "Identity":
        try:
            diff = git.raw("diff-tree", "-p", "-U0", "--full-index", f"{commit.hash}^", commit.hash)
            edit = git("patch-id", "--stable", stdin=diff).partition(" ")[0]
        except GitError:
            edit = ""
        return cls(commit.date, edit or None, commit.subject)

    def index_in(self, git: Git, commits: Sequence[Commit]) -> int | None:
        """Finds the one commit that it has become."""
        found = {at: self.of(git, c) for at, c in enumerate(commits) if c.date == self.date}
        alike = [at for at, each in found.items() if self.edit and each.edit == self.edit]
        alike = alike or [at for at, each in found.items() if self.subject in (None, each.subject)]
        return alike[0] if len(alike) == 1 else None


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


def as_pushed(line: Mainline, branch: str | None) -> Mainline:
    """Leaves out the work on top of the branch that origin does not have."""
    names = [branch] if branch else ["main", "master"]
    found = (read_branch(line.git, f"{where}{name}") for where in ("origin/", "") for name in names)
    return next(filter(None, found), line)


def commit_named(git: Git, name: str) -> str | None:
    return git.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}") or None


def tree_of(git: Git, commit: str) -> str:
    return git.ask("rev-parse", "--verify", "--end-of-options", f"{commit}^{{tree}}")


def later_edits(git: Git, parent: str, commit: str, tip: str) -> set[str]:
    """Finds the commits up to `tip` that edit a file which `commit` has edited."""
    names = git.raw("diff-tree", "-r", "-z", "--name-only", parent, commit).split(b"\0")
    paths = b"".join(b":(top,literal)%b\n" % name for name in names if name and b"\n" not in name)
    query = f"{commit}..{tip}\n--\n".encode() + paths
    return set(git("rev-list", "--first-parent", "--stdin", stdin=query).split() if paths else ())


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
    options = ["--first-parent", "--reverse", "--no-show-signature", "-z", "--format=%H,%T,%at,%s"]
    try:
        log = git.raw("log", *options, "--encoding=UTF-8", "--end-of-options", name, "--")
    except GitError:
        return ()
    entries = (entry.split(",", 3) for entry in log.decode(errors="replace").split("\0") if entry)
    return tuple(Commit(name, int(date or 0), text, tree) for name, tree, date, text in entries)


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
