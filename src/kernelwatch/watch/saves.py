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

# In a large repository the pause grows, so that looking takes only this share of a core.
_POLL_SECONDS, _MOST_LOAD = 0.05, 0.1
# Asking git for new files costs more than looking at the known ones.
_POLLS_PER_LISTING = 10
# An editor may write twice, or rename. One that never rests is waited for this many times.
_QUIET_SECONDS, _MOST_WAITS = 0.02, 50
# The files of Vim, Emacs, JetBrains' editors, Kate and NFS, and drafts, logs and bytecode.
_SCRATCH = re.compile(
    r"\..*\.(sw[a-px]|kate-swp)|4913|.*~|\.?#.*|.*___jb_\w+|\.nfs\w+|.*\.(tmp|log|pyc)"
)


class Saves:
    def __init__(self, project: Project, reports: Iterable[Path]) -> None:
        self._project, self._root = project, project.git.folder.resolve()
        layout = Layout.of(vars(project.conf), Path(), project.settings.packages)
        self._measured = MeasuredFiles(layout, self._root)
        self._outputs = project.installer.revision(None).outputs
        self._written = {*(str(each.resolve()) for each in reports), *_open_for_writing()}
        self.left_out: tuple[str, ...] = ()  # the files that are no part of a save
        self.pause, self._polls, self._has_new = _POLL_SECONDS, 0, False
        self._taken = self._look(relists=True)

    def has_new(self, relists: bool = False) -> bool:
        """Once true, it stays so until the save is taken, even if a new file goes away again."""
        self._has_new = self._has_new or self._look(relists) != self._taken
        return self._has_new

    def wait(self) -> None:
        while not self.has_new():
            time.sleep(self.pause)

    def take(self) -> list[str]:
        """Lets the editor finish, and names the files that were saved since the last call."""
        now = self._look()
        for _ in range(_MOST_WAITS):
            time.sleep(_QUIET_SECONDS)
            if now == (now := self._look(relists=True)):
                break
        saved = {os.path.relpath(path, self._root) for path, *_ in self._taken ^ now}
        self._taken, self._has_new = now, False
        return sorted(saved)

    def _look(self, relists: bool = False) -> set[tuple[str, int, int, int, int]]:
        self._polls += 1
        if relists or self._polls % _POLLS_PER_LISTING == 0:
            self._list()
        started, stamps = time.thread_time(), set()
        for path in self._files:
            with contextlib.suppress(OSError):
                # A tool can keep a file's size and date, but not the time when its inode changed.
                facts = os.lstat(path)
                stamps.add(
                    (path, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
                )
        self.pause = max(_POLL_SECONDS, (time.thread_time() - started) / _MOST_LOAD)
        return stamps

    def _list(self) -> None:
        # The benchmarks and their settings may be ignored, or lie outside the repository.
        suite, left_out = self._project.suite, []
        scripts = (suite.scripts.root / name for name in suite.scripts.files())
        classes = suite.folder.rglob("[!.]*.py") if suite.has_classes else ()
        self._files = {str(p.resolve()) for p in (self._project.config_path, *scripts, *classes)}
        for name, is_tracked in _not_ignored(self._root, self._outputs):
            is_scratch = not is_tracked and _SCRATCH.fullmatch(name.rpartition("/")[2])
            if (path := f"{self._root}/{name}") in self._written or is_scratch:
                left_out.append(name)
            elif name in self._measured:
                self._files.add(path)
        self.left_out = tuple(left_out)


def _not_ignored(folder: Path, outputs: Iterable[str] = ()) -> Iterator[tuple[str, bool]]:
    """Lists the files, with those of submodules, and says of each whether git tracks it."""
    outside = [f":(exclude,literal){name}" for name in outputs]
    for entry in listing(Git(folder), "-cot", "--exclude-standard", "--", *outside):
        name = entry[2:].rstrip("/")
        if os.path.exists(f"{folder}/{name}/.git"):  # noqa: PTH110
            yield from ((f"{name}/{inner}", known) for inner, known in _not_ignored(folder / name))
        else:
            yield name, entry[0] != "?"


def _open_for_writing() -> Iterator[str]:
    """Finds our pipeline's logs, as of `| tee out.txt`. Each verdict would be the next save."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_ours = os.getpgid(int(process.name)) == os.getpgrp()
            for link in (process / "fd").iterdir() if is_ours else ():
                with contextlib.suppress(OSError):
                    if link.lstat().st_mode & 0o200:
                        yield str(link.readlink())
