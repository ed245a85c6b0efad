"""Notices saves by polling, which also works on network folders and in containers."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelwatch.config.layout import Layout, MeasuredFiles
from kernelwatch.git.command import Git
from kernelwatch.git.trees import listing
from kernelwatch.project.project import Project

POLL_SECONDS = 0.05
# Asking git for new files costs more than looking at the known ones.
_LIST_SECONDS = 0.5
# Looking takes at most about this share of a core, however large the repository is.
_MOST_LOAD = 0.1
# An editor may write twice, or rename. One that never rests is waited for this many times.
_QUIET_SECONDS, _MOST_WAITS = 0.02, 50
# The files of Vim, Emacs, JetBrains' editors, Kate and NFS, and drafts and logs.
_SCRATCH = re.compile(
    r"\..*\.(sw[a-px]|kate-swp)|4913|.*~|\.?#.*|.*___jb_\w+|\.nfs\w+|.*\.(tmp|log|pyc)"
)

_Stamps = dict[str, tuple[int, ...]]


class Saves:
    def __init__(self, project: Project, reports: Iterable[Path]) -> None:
        self._project, self._root = project, project.git.folder.resolve()
        layout = Layout.of(vars(project.conf), Path(), project.settings.packages)
        self._measured = MeasuredFiles(layout, self._root)
        self._outputs = project.installer.revision(None).outputs
        self._written = {*(str(each.resolve()) for each in reports), *_open_for_writing()}
        self.left_out: list[str] = []  # files that are no part of a save
        self._files: list[str] = []
        self._listed_at, self.pause = 0.0, POLL_SECONDS
        self._taken = self._look(relists=True)

    def has_new(self, relists: bool = False) -> bool:
        return self._look(relists) != self._taken

    def wait(self) -> None:
        while not self.has_new():
            time.sleep(self.pause)

    def take(self) -> list[str]:
        """Lets the editor finish, and names the files that were saved since the last call."""
        before, now = self._taken, self._look()
        for _ in range(_MOST_WAITS):
            time.sleep(_QUIET_SECONDS)
            if now == (now := self._look(relists=True)):
                break
        self._taken = now
        return sorted(
            {os.path.relpath(path, self._root) for path, _ in before.items() ^ now.items()}
        )

    def _look(self, relists: bool = False) -> _Stamps:
        if relists or time.monotonic() > self._listed_at + max(_LIST_SECONDS, 5 * self.pause):
            self.left_out = []
            self._files = [*self._in_repository(self._root), *self._of_the_suite()]
            self._listed_at = time.monotonic()
        started = time.thread_time()
        stamps = _stamps(self._files)
        self.pause = max(POLL_SECONDS, (time.thread_time() - started) / _MOST_LOAD)
        return stamps

    def _in_repository(self, folder: Path) -> Iterator[str]:
        """Lists the files that git does not ignore, with those of submodules."""
        outside = [f":(exclude,literal){name}" for name in self._outputs if folder == self._root]
        for entry in listing(Git(folder), "-cot", "--exclude-standard", "--", *outside):
            path = f"{folder}/{entry[2:]}"
            name = path.removeprefix(f"{self._root}/")
            is_scratch = entry[0] == "?" and _SCRATCH.fullmatch(path.rpartition("/")[2])
            if is_scratch or path in self._written:
                self.left_out.append(name)
            elif os.path.exists(f"{path}/.git"):  # noqa: PTH110
                yield from self._in_repository(Path(path))
            elif name in self._measured:
                yield path

    def _of_the_suite(self) -> Iterator[str]:
        """The benchmarks and their settings may be ignored, or lie outside the repository."""
        suite = self._project.suite
        scripts = (suite.scripts.root / name for name in suite.scripts.files())
        classes = suite.folder.rglob("[!.]*.py") if suite.has_classes else ()
        return (str(each.resolve()) for each in (self._project.config_path, *scripts, *classes))


def _stamps(paths: Iterable[str]) -> _Stamps:
    """A tool can keep a file's size and date, but not the time at which its inode changed."""
    stamps: _Stamps = {}
    for path in paths:
        with contextlib.suppress(OSError):
            facts = os.lstat(path)
            stamps[path] = facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    return stamps


def _open_for_writing() -> Iterator[str]:
    """Finds our pipeline's logs, as of `| tee out.txt`. Each verdict would be the next save."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = os.getpgid(int(process.name)) == os.getpgrp()
            for link in (process / "fd").iterdir() if is_ours else ():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & 0o200:
                        yield str(link.readlink())
