"""Compares and merges two copies of the results, each a folder, an archive or the branch.

Only files whose git ids differ are read, so the cost follows what is new. In a shallow clone, a
store downloads only those, which needs partial clones and sets `remote.origin.promisor`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from kernelwatch.store.files import Warn
from kernelwatch.store.merge import RESULT, Files, group_of, merge_group, parts_needed
from kernelwatch.store.shared_parts import intact_copy, is_part
from kernelwatch.store.unfinished import SUFFIX as UNFINISHED

_GROUPS_IN_MEMORY = 100


class Copy(Protocol):
    @property
    def ids(self) -> Mapping[str, str]:
        """Maps each path to git's id of its content."""

    def read(self, paths: Sequence[str]) -> Files: ...


def differing(target: Copy, source: Copy) -> Iterator[tuple[str, Files, Files]]:
    """Yields both versions of each group of files that is new or different in `source`."""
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
    """Yields the writes that add `source` to `target`. None removes a finished result's note.

    They may stop anywhere: a note precedes its result and is removed after it.
    """
    for name, old, new in differing(target, source):
        shared = _read_parts(parts_needed(old) | parts_needed(new), source, target) if old else {}
        merged = merge_group(name, old, new, warn, shared)
        for path in sorted(merged, key=lambda p: (not p.endswith(UNFINISHED), p.endswith(RESULT))):
            if merged[path] != old.get(path):
                yield path, merged[path]
        yield from ((path, None) for path in old if path not in merged)


def missing_files(target: Copy, source: Copy) -> Files:
    files = {path: new[path] for *_, new in differing(target, source) for path in new}
    return {**_read_parts(parts_needed(files), source), **files}


def _read_parts(paths: set[str], *copies: Copy) -> Files:
    parts: dict[str, bytes] = {}
    seen: set[tuple[str, str]] = set()
    for copy in copies:
        held = {(path, copy.ids[path]) for path in paths if path in copy.ids}
        for path, content in copy.read(sorted(path for path, _ in held - seen)).items():
            parts[path] = intact_copy(path, parts.get(path), content)
        seen |= held
    return parts


def _groups(copy: Copy) -> defaultdict[str, dict[str, str]]:
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path, content_id in copy.ids.items():
        groups[group_of(path)][path] = content_id
    return groups
