"""The commits that a history is made of."""

from collections.abc import Callable, Iterable, Sequence

from kernelwatch.git.command import Git, GitError


def deepen(git: Git, note: Callable[[str], None]) -> None:
    if git.is_shallow():
        try:
            git("fetch", "--quiet", "--unshallow", "origin")
        except GitError as error:
            note(f"The clone stays shallow, so older commits are left out: {error}")


def newest_first(git: Git, tips: Sequence[str]) -> list[str]:
    """First parents, as asv publishes them.

    A commit that is newer than the checkout may bring benchmarks that the checkout lacks, so it is
    left to a later run.
    """
    tips = ["HEAD" if git.succeeds("merge-base", "--is-ancestor", "HEAD", t) else t for t in tips]
    return git("rev-list", "--first-parent", "--date-order", *tips, "--").split()


def rewritten(git: Git, measured: Iterable[str]) -> list[str]:
    """Those that no branch or tag has any longer. A shallow clone cannot tell."""
    if git.is_shallow():
        return []
    known = set(git("rev-list", "--branches", "--remotes", "--tags", "HEAD", "--").split())
    return sorted(set(measured) - known)
