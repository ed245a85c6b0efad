"""What the gate reads from git beyond the measured code: acceptances and benchmark suites."""

from pathlib import Path

from kernelwatch.git.command import Git

ACCEPT_TRAILER = "Kernelwatch-Accept"


def accepted_patterns(repository: Path, base: str, head: str) -> list[str]:
    """From the messages of the commits that `head` adds to `base`."""
    prefix = f"{ACCEPT_TRAILER.lower()}:"
    # Any line counts, since squashing commits buries their trailers in the middle of a message.
    messages = Git(repository).raw("log", "--format=%B", f"{base}..{head}")
    lines = messages.decode(errors="replace").splitlines()
    patterns = [line[len(prefix) :].strip() for line in lines if line.lower().startswith(prefix)]
    return [pattern for pattern in patterns if pattern]


def tree_of(repository: Path, commit: str, folder: Path) -> str | None:
    """The id of a folder of the checkout as `commit` has it."""
    if not folder.resolve().is_relative_to(repository.resolve()):
        return None
    relative = folder.resolve().relative_to(repository.resolve()).as_posix()
    listing = Git(repository)("ls-tree", "-d", commit, "--", relative).split()
    return listing[2] if listing else None


def export_tree(repository: Path, tree: str, destination: Path) -> None:
    # An index of its own leaves the checkout's alone.
    index = {"GIT_INDEX_FILE": f"{destination}.index"}
    destination.mkdir(parents=True)
    Git(repository)("read-tree", tree, stdin=b"", **index)
    Git(repository)("checkout-index", "--all", f"--prefix={destination}/", stdin=b"", **index)
