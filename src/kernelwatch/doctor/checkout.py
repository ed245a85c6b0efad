"""The state of the git checkout, and the room beside it."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelwatch.config.layout import package_paths
from kernelwatch.doctor.check import Check
from kernelwatch.git.command import Git
from kernelwatch.model.units import format_value, listed

_LITTLE_DISK_BYTES = 10**9


def check_git(
    repository: Path, branches: Sequence[str], packages: Sequence[str]
) -> Iterator[Check]:
    git = Git(repository).ask
    if shutil.which("git") is None:
        yield Check("git", "problem", "git is not installed", "Install it.")
        return
    head = git("rev-parse", "--verify", "--quiet", "--short=8", "HEAD")
    if not head:
        remedy = 'Commit the code, or correct "repo" in asv.conf.json. If git status complains '
        remedy += "about the folder's owner, do as it says."
        yield Check("git", "problem", f"git finds no commit in {repository.resolve()}", remedy)
        return
    branch = git("symbolic-ref", "--quiet", "--short", "HEAD")
    yield Check("git", "ok", f"at {head}, {f'on {branch}' if branch else 'detached'}")
    if Git(repository).is_shallow():
        finding = "the clone is shallow, so older commits cannot be measured"
        yield Check("git", "warning", finding, "git fetch --unshallow")
    for name in branches:
        if not any(git("rev-parse", "--verify", "--quiet", n) for n in (name, f"origin/{name}")):
            remedy = f'git fetch origin {name}, or correct "branches" in asv.conf.json.'
            yield Check("git", "warning", f"there is no branch {name} or origin/{name}", remedy)
    edits = git("status", "--short", "--", *map(str, package_paths(Path(), packages)))
    if changed := [line.split(maxsplit=1)[1] for line in edits.splitlines()]:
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
