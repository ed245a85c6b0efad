"""The results folder on disk, as one copy of the results."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kernelwatch.git.trees import blob_id
from kernelwatch.store.files import Warn, folder_lock, read_if_present, write_atomically
from kernelwatch.store.merge import RESULT, Files, is_intact, is_log, is_stored
from kernelwatch.store.merge_lines import union_of_lines

# The id of each file's content, so that only the files that have changed need to be read.
_IDS = ".file-ids"

_Stamp = tuple[int, int, int, int]  # changed at, modified at, size and inode
_Known = dict[str, tuple[_Stamp, str]]


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        remembered = self._remembered()
        self._known: _Known = {}
        for path, stamp in _stamps(root):
            if (known := remembered.get(path)) is None or known[0] != stamp:
                known = stamp, blob_id((root / path).read_bytes())
            self._known[path] = known
        self.ids = {path: content_id for path, (_, content_id) in self._known.items()}

    def read(self, paths: Sequence[str]) -> Files:
        return {path: (self._root / path).read_bytes() for path in paths}

    def write(self, path: str, content: bytes | None, warn: Warn) -> None:
        file = self._root / path
        if content is None:
            file.unlink()
            return
        if is_log(path):
            # `triage` and `bisect` may have appended to it meanwhile.
            with folder_lock(file.parent):
                write_atomically(file, union_of_lines(content, read_if_present(file) or b""))
            return
        if path.endswith(RESULT) and path in self.ids and not is_intact(file.read_bytes()):
            aside = file.rename(file.with_suffix(f".damaged-{self.ids[path][:8]}"))
            warn(f"{file} is damaged; kept as {aside.name}")
        write_atomically(file, content)
        self._known[path] = _stamp(file.stat()), blob_id(content)

    def remember(self) -> None:
        """Saves the files' ids for the next command, which only takes longer without them."""
        with contextlib.suppress(OSError):
            write_atomically(self._root / _IDS, msgspec.json.encode(self._known))

    def _remembered(self) -> _Known:
        try:
            noted_at = (self._root / _IDS).stat().st_ctime_ns
            known = msgspec.json.decode((self._root / _IDS).read_bytes(), type=_Known)
        except (OSError, ValueError, msgspec.DecodeError):
            return {}
        # A second change within one tick of the disk's clock would not show in a stamp.
        return {path: entry for path, entry in known.items() if entry[0][0] < noted_at}


def _stamps(folder: Path, prefix: str = "") -> Iterator[tuple[str, _Stamp]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path = prefix + entry.name
            if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                yield from _stamps(Path(entry), f"{path}/")
            elif entry.is_file() and is_stored(path):
                yield path, _stamp(entry.stat())


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
