"""Tells how two commits are related, in a history that has merges."""

from kernelwatch.git.command import Git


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
