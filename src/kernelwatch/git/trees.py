"""What the gate reads from git beyond the measured code: acceptances and benchmark suites."""

from pathlib import Path

from kernelwatch.git.command import Git

ACCEPT_TRAILER = "Kernelwatch-Accept"


def accepted_patterns(git: Git, base: str, head: str) -> list[str]:
    """From the messages of the commits that `head` adds to `base`."""
    prefix = f"{ACCEPT_TRAILER.lower()}:"
    # Any line counts, since squashing commits buries their trailers in the middle of a message.
    messages = git.raw("log", "--format=%B", f"{base}..{head}")
    lines = messages.decode(errors="replace").splitlines()
    patterns = [line[len(prefix) :].strip() for line in lines if line.lower().startswith(prefix)]
    return [pattern for pattern in patterns if pattern]


def tree_of(git: Git, commit: str, folder: Path) -> str | None:
    """The id of a folder of the checkout as `commit` has it."""
    if not folder.resolve().is_relative_to(git.folder.resolve()):
        return None
    relative = folder.resolve().relative_to(git.folder.resolve()).as_posix()
    listing = git("ls-tree", "-d", commit, "--", relative).split()
    return listing[2] if listing else None


def export_tree(git: Git, tree: str, destination: Path) -> None:
    # An index of its own leaves the checkout's alone.
    index = {"GIT_INDEX_FILE": f"{destination}.index"}
    destination.mkdir(parents=True)
    git("read-tree", tree, stdin=b"", **index)
    git("checkout-index", "--all", f"--prefix={destination}/", stdin=b"", **index)
