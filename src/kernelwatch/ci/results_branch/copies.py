"""Copies of a results folder, on disk or in an archive, and what one has for another."""

import hashlib
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from kernelwatch.errors import UsageError
from kernelwatch.store.files import Warn, replacing_file, write_atomically
from kernelwatch.store.merge import (
    RESULT,
    Files,
    group_of,
    is_sound,
    is_stored,
    merge_group,
    parts_needed,
)
from kernelwatch.store.merge_lines import union_of_lines
from kernelwatch.store.shared_parts import is_part
from kernelwatch.store.unfinished import SUFFIX as UNFINISHED

_GROUPS_IN_MEMORY = 100


class Copy(Protocol):
    ids: Mapping[str, str]  # path -> git's id of the content

    def read(self, paths: Sequence[str]) -> Files: ...


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root
        files = {f.relative_to(root).as_posix(): f for f in root.rglob("*") if f.is_file()}
        self.ids: Mapping[str, str] = {
            path: blob_id(file.read_bytes()) for path, file in files.items() if is_stored(path)
        }

    def read(self, paths: Sequence[str]) -> Files:
        return {path: (self._root / path).read_bytes() for path in paths}

    def write(self, path: str, content: bytes | None, warn: Warn) -> None:
        file = self._root / path
        if content is None:
            file.unlink()
            return
        if path.endswith(RESULT) and path in self.ids and not is_sound(file.read_bytes()):
            aside = file.rename(file.with_suffix(f".damaged-{self.ids[path][:8]}"))
            warn(f"{file} is damaged; kept as {aside.name}")
        write_atomically(file, content)


class Archive:
    """What a runner without a write token hands to a job that has one."""

    def __init__(self, file: Path, warn: Warn) -> None:
        try:
            with zipfile.ZipFile(file) as archive:
                names = [name for name in archive.namelist() if not name.endswith("/")]
                self._files = {name: archive.read(name) for name in names if is_stored(name)}
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(f"cannot read the archive {file}: {error}") from error
        for name in names:
            if name not in self._files:
                warn(f"{name!r} in {file} is no result, and was passed over")
        self.ids: Mapping[str, str] = {p: blob_id(content) for p, content in self._files.items()}

    def read(self, paths: Sequence[str]) -> Files:
        return {path: self._files[path] for path in paths}


def write_archive(file: Path, files: Files) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing_file(file) as packed,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for path, content in files.items():
            archive.writestr(path, content)


def differing(target: Copy, source: Copy) -> Iterator[tuple[str, Files, Files]]:
    """Each group of `source` that `target` lacks or has otherwise, as each of them has it."""
    old, new = _groups(target), _groups(source)
    # Shared parts come first, so that no evidence is ever without them.
    names = sorted((n for n in new if new[n] != old[n]), key=lambda n: (not is_part(n), n))
    for start in range(0, len(names), _GROUPS_IN_MEMORY):
        batch = names[start : start + _GROUPS_IN_MEMORY]
        before = target.read([path for name in batch for path in old[name]])
        after = source.read([path for name in batch for path in new[name]])
        for name in batch:
            yield name, {p: before[p] for p in old[name]}, {p: after[p] for p in new[name]}


def updates(target: Copy, source: Copy, warn: Warn) -> Iterator[tuple[str, bytes | None]]:
    """The writes that add `source` to `target`. None removes a finished result's note.

    They may stop anywhere: a note precedes its result and is removed after it.
    """
    for name, old, new in differing(target, source):
        shared = _read_parts(parts_needed(old) | parts_needed(new), source, target) if old else {}
        merged = merge_group(name, old, new, warn, shared)
        for path in sorted(merged, key=lambda p: (not p.endswith(UNFINISHED), p.endswith(RESULT))):
            if merged[path] != old.get(path):
                yield path, merged[path]
        yield from ((path, None) for path in old if path not in merged)


def news(target: Copy, source: Copy) -> Files:
    """What `target` lacks, with all the shared parts that it needs."""
    files = {
        path: content for *_, new in differing(target, source) for path, content in new.items()
    }
    return {**_read_parts(parts_needed(files), source), **files}


def _read_parts(paths: set[str], *copies: Copy) -> Files:
    """A part that two copies have differently gets the lines of both, since one is damaged."""
    parts: dict[str, bytes] = {}
    seen: set[tuple[str, str]] = set()
    for copy in copies:
        held = {(path, copy.ids[path]) for path in paths if path in copy.ids}
        for path, content in copy.read(sorted(path for path, _ in held - seen)).items():
            parts[path] = union_of_lines(parts.get(path, b""), content)
        seen |= held
    return parts


def _groups(copy: Copy) -> defaultdict[str, dict[str, str]]:
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path, content_id in copy.ids.items():
        groups[group_of(path)][path] = content_id
    return groups
