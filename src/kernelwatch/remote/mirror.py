"""The server's copy of a client's project. It is kept, with its builds, for the next call."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from kernelwatch.git.command import Git
from kernelwatch.host.caches import cache_root
from kernelwatch.remote.messages import Held, Repository, Update
from kernelwatch.store.files import read_if_present, write_atomically

# Smaller packs are taken apart, since git slows down with thousands of them.
_LEAST_PACK_BYTES = 2**16
# The settings of this account must not hide or alter the client's files. asv fetches from origin.
_CONFIG = """[core]
bare = {bare}
excludesFile = /dev/null
attributesFile = /dev/null
autocrlf = false
fsmonitor = false
[remote "origin"]
url = .
"""


class Mirror:
    def __init__(self, folder: Path) -> None:
        self.folder, self._objects = folder, folder.with_name("objects")
        self._held, self._placed = self._objects / "held.json", folder / "placed.json"

    def place_of(self, path: str) -> Path:
        """All keeps its place below one root, so that relative paths hold."""
        return self.folder / "root" / path.lstrip("/")

    def held(self) -> Held:
        return dict(json.loads(read_if_present(self._held) or "{}"))

    def apply(self, update: Update) -> None:
        placed = [*(each.folder for each in update.repositories), *update.files, *update.links]
        for gone in set(json.loads(read_if_present(self._placed) or "[]")).difference(placed):
            _remove(self.place_of(gone))
        _write(self._placed, json.dumps(placed).encode())
        for repository in update.repositories:
            self._take(repository)
        for name, content in update.files.items():
            _write(self.place_of(name), content)
        for name, target in update.links.items():
            _remove(link := self.place_of(name))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        _write(self._held, json.dumps(update.held).encode())

    def _take(self, repository: Repository) -> None:
        git = Git(self.place_of(repository.folder))
        inside = git.folder / ".git" if repository.tree else git.folder
        for folder in (inside / "refs", self._objects / "pack"):
            folder.mkdir(parents=True, exist_ok=True)
        # A git that was killed leaves its lock.
        for lock in inside.glob("*.lock"):
            lock.unlink()
        _write(inside / "config", _CONFIG.format(bare=not repository.tree).encode())
        _write(inside / "objects/info/alternates", os.fsencode(self._objects))
        git_files = dict(repository.git_files)
        if not (inside / "HEAD").exists():
            _write(inside / "HEAD", git_files["HEAD"])
        is_small = len(repository.pack) < _LEAST_PACK_BYTES
        store = ["unpack-objects"] if is_small else ["index-pack", "--stdin", "--fix-thin"]
        git(*store, stdin=repository.pack, GIT_OBJECT_DIRECTORY=str(self._objects))
        for name, content in git_files.items():
            _write(inside / name, content)
        if repository.tree:
            # This index also has the untracked files, so that git removes them in their turn.
            whole, draft = inside / "whole-index", inside / "draft-index"
            git("read-tree", "--reset", "-u", repository.tree, GIT_INDEX_FILE=str(whole))
            git("clean", "-fd", GIT_INDEX_FILE=str(whole))
            shutil.copy2(whole, draft)
            untrack = "update-index", "-z", "--force-remove", "--stdin"
            git(*untrack, stdin=repository.untracked, GIT_INDEX_FILE=str(draft))
            draft.replace(inside / "index")


@contextlib.contextmanager
def claimed(project: str) -> Iterator[Mirror]:
    """Calls at the same time get a copy each, and share the objects."""
    (mirrors := cache_root() / "mirrors").mkdir(exist_ok=True, mode=0o700)
    for number in itertools.count():
        (folder := mirrors / project / str(number)).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / "lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            yield Mirror(folder)
        return


def _write(path: Path, content: bytes | None) -> None:
    """A file that is written needlessly would look like a save."""
    if content is None:
        path.unlink(missing_ok=True)
    elif read_if_present(path) != content:
        write_atomically(path, content)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
