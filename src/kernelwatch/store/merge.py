"""Joins two copies of a results folder's files, so that neither loses what only it has."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from kernelwatch.store.evidence import Record
from kernelwatch.store.merge_results import Document, last_started, merge_results

Files = Mapping[str, bytes]  # by path within the results folder
Warn = Callable[[str], None]

RESULT, EVIDENCE, UNFINISHED = ".json", ".evidence.jsonl", ".unfinished"
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError)


def is_stored(path: str) -> bool:
    """Locks, drafts and damaged files stay where they are, and no path leads out of the folder."""
    parts = path.split("/")
    is_plain = all(part and part.isprintable() and not part.startswith(".") for part in parts)
    return is_plain and "\\" not in path and path.endswith((RESULT, ".jsonl", UNFINISHED))


def group_of(path: str) -> str:
    """A result, its evidence and its unfinished note only make sense together."""
    for suffix in (EVIDENCE, UNFINISHED):
        if path.endswith(suffix):
            return path.removesuffix(suffix) + RESULT
    return path


def merge_group(path: str, old: Files, new: Files, warn: Warn) -> dict[str, bytes]:
    """The group `path` once `new` is added to `old`."""
    merged = {**new, **old}
    for name in new.keys() & old.keys():
        if name.endswith(".jsonl"):
            merged[name] = _merge_lines(old[name], new[name])
    if not path.endswith(RESULT):
        return merged

    before, after = parse(old.get(path)), parse(new.get(path))
    if path in new and after is None:
        warn(f"{path} is damaged, and was passed over")
        if path not in old:
            del merged[path]
    note = path.removesuffix(RESULT) + UNFINISHED
    old_is_done, new_is_done = bool(before) and note not in old, bool(after) and note not in new
    if after and not before:
        merged[path] = new[path]
    elif after and before:
        # An unfinished or quick run fills gaps, but replaces nothing that a finished one measured.
        prefer = None if old_is_done == new_is_done else before if old_is_done else after
        try:
            merged[path] = _encoded(_merge_json(path, before, after, prefer), old[path], new[path])
            if note in new and last_started(after) >= last_started(before):
                merged[note] = new[note]
        except _MALFORMED as error:
            warn(f"the two copies of {path} do not fit together ({error!r}); the first one stays")
    if old_is_done or new_is_done:
        merged.pop(note, None)
    return merged


def parse(content: bytes | None) -> Document | None:
    try:
        document = json.loads(content or b"")
    except _MALFORMED:
        return None
    return document if isinstance(document, dict) and document else None


def _merge_json(path: str, old: Document, new: Document, prefer: Document | None) -> Document:
    name = path.rpartition("/")[2]
    if name == "machine.json":
        return new
    if name == "benchmarks.json":
        # asv publishes only what this file lists, so it keeps what any runner has measured.
        return old | {key: _merge_entry(old.get(key), entry) for key, entry in new.items()}
    if any(old[key] != new[key] for key in ("version", "commit_hash")):
        raise ValueError("another format or commit")
    return merge_results(old, new, prefer)


def _merge_entry(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if any(old.get(key) != new.get(key) for key in ("version", "param_names")):
        return new
    axes = zip(old["params"], new["params"], strict=True)
    # The longer list sets the order, so that a short sweep does not reshuffle a full one.
    params = [list(dict.fromkeys([*max(one, other, key=len), *one, *other])) for one, other in axes]
    return {**new, "params": params}


def _encoded(document: Document, *copies: bytes) -> bytes:
    """One of `copies` if it says the same, so that merging again changes nothing."""
    text = json.dumps(document, sort_keys=True)
    same = (copy for copy in copies if json.dumps(json.loads(copy), sort_keys=True) == text)
    return next(same, text.encode())


def _merge_lines(old: bytes, new: bytes) -> bytes:
    """Every line of both, oldest run first. Of one case in one run, the furthest advanced."""
    copies = {copy: [line for line in copy.split(b"\n") if line.strip()] for copy in (old, new)}
    others: dict[bytes, None] = {}
    records: dict[object, tuple[Record, bytes]] = {}
    for line in (*copies[old], *copies[new]):
        try:
            record = Record.from_json(line.decode("utf-8-sig"))
            key = record.run, record.key
            if key not in records or _progress(record) > _progress(records[key][0]):
                records[key] = record, line
        except _MALFORMED:
            others[line] = None
    ended: dict[str, float] = {}
    for record, _ in records.values():
        ended[record.run] = max(ended.get(record.run, 0), record.started_at)
    in_order = sorted(records.values(), key=lambda each: ended[each[0].run])
    lines = [*others, *(line for _, line in in_order)]
    same = (copy for copy, own in copies.items() if set(own) == set(lines))
    return next(same, b"".join(line + b"\n" for line in lines))


def _progress(record: Record) -> tuple[float, bool, int]:
    # A failure ends a case, and a resumed run starts a failed case afresh.
    return float(record.started_at), record.status != "ok", len(record.values.get("value", []))
