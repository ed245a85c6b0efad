"""Joins two copies of a JSON Lines file. Lines are kept or dropped whole, never rewritten."""

from kernelwatch.store.evidence import Line, furthest
from kernelwatch.store.files import bare, lines_of
from kernelwatch.store.shared_parts import SharedParts


def union_of_lines(old: bytes, new: bytes) -> bytes:
    return _joined(_distinct(old, new), old, new)


def merge_evidence(old: bytes, new: bytes, parts: SharedParts) -> bytes:
    """Puts the oldest run first. A line goes only if others hold its cases, as far advanced."""
    unread: list[bytes] = []
    lines: dict[bytes, Line] = {}
    for text in _distinct(old, new):
        try:
            lines[text] = Line(text, parts)
        except ValueError:
            unread.append(text)
    # Of equal records the first counts, which should be the packed one.
    packed_first = sorted(lines.values(), key=lambda line: not line.resolved)
    records = furthest(record for line in packed_first for record in line.records)
    counted = set(map(id, records))
    ended = {r.run: r.started_at for r in sorted(records, key=lambda r: r.started_at)}
    kept = [
        text
        for text, line in lines.items()
        if not (line.is_complete and counted.isdisjoint(map(id, line.records)))
    ]
    kept.sort(key=lambda text: ended.get(lines[text].run, 0))
    return _joined(unread + kept, old, new)


def _distinct(*copies: bytes) -> list[bytes]:
    lines = (bare(line) for copy in copies for line in lines_of(copy))
    return list(dict.fromkeys(filter(None, lines)))


def _joined(lines: list[bytes], *copies: bytes) -> bytes:
    """Returns a copy that has the same lines, if any, so that merging again changes nothing."""
    same = (copy for copy in copies if set(_distinct(copy)) == set(lines))
    return next(same, b"".join(line + b"\n" for line in lines))
