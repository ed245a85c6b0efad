"""The state of the git checkout, and the room beside it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.doctor.check import Check
from kernelwatch.git.command import Git, GitError
from kernelwatch.model.units import format_value, listed

_LITTLE_DISK_BYTES = 10**9


def check_git(
    repository: Path, branches: Sequence[str], packages: Sequence[str]
) -> Iterator[Check]:
    def git(*arguments: str) -> str | None:
        try:
            return Git(repository).raw(*arguments).decode(errors="replace").rstrip()
        except GitError:
            return None

    if shutil.which("git") is None:
        yield Check("git", "problem", "git is not installed", "Install it.")
        return
    head = git("rev-parse", "--verify", "--quiet", "--short=8", "HEAD")
    if head is None:
        remedy = 'Commit the code, or correct "repo" in asv.conf.json. If git status complains '
        remedy += "about the folder's owner, do as it says."
        yield Check("git", "problem", f"git finds no commit in {repository.resolve()}", remedy)
        return
    branch = git("symbolic-ref", "--quiet", "--short", "HEAD")
    yield Check("git", "ok", f"at {head}, {f'on {branch}' if branch else 'detached'}")
    if git("rev-parse", "--is-shallow-repository") == "true":
        finding = "the clone is shallow, so older commits cannot be measured"
        yield Check("git", "warning", finding, "git fetch --unshallow")
    for name in branches:
        if not any(git("rev-parse", "--verify", "--quiet", n) for n in (name, f"origin/{name}")):
            remedy = f'git fetch origin {name}, or correct "branches" in asv.conf.json.'
            yield Check("git", "warning", f"there is no branch {name} or origin/{name}", remedy)
    places = [
        f"{top}{name}{end}" for name in packages for top in ("src/", "") for end in ("", ".py")
    ]
    if changed := [
        line[3:] for line in (git("status", "--short", "--", *places) or "").splitlines()
    ]:
        finding = f"uncommitted changes are not measured: {listed(changed)}"
        yield Check("git", "warning", finding, "Commit them.")


def check_disk(results_dir: Path) -> Check:
    folder = results_dir.absolute()
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    free = shutil.disk_usage(existing).free
    finding = f"{format_value(free, 'bytes')} free for {results_dir}"
    if free < _LITTLE_DISK_BYTES:
        return Check("disk", "warning", finding, "Make room: a run stops when the disk is full.")
    return Check("disk", "ok", finding)
