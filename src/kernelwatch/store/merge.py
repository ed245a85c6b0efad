"""Joins two copies of a results folder's files, so that neither loses what only it has."""

import contextlib
import json
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelwatch.model.case import Benchmark
from kernelwatch.model.metrics import METRICS, derived_name
from kernelwatch.model.record import Record
from kernelwatch.store import benchmark_list
from kernelwatch.store.evidence import SUFFIX as EVIDENCE
from kernelwatch.store.evidence import Evidence, parse_line
from kernelwatch.store.files import Warn, lines_of, parse_object
from kernelwatch.store.merge_lines import merge_evidence, union_of_lines
from kernelwatch.store.merge_rows import merge_versions
from kernelwatch.store.packed_line import PackedLine
from kernelwatch.store.result_file import FORMAT, ResultFile
from kernelwatch.store.shared_parts import SharedParts, intact_copy, is_part, part_path
from kernelwatch.store.stored_result import StoredResult
from kernelwatch.store.unfinished import SUFFIX as UNFINISHED
from kernelwatch.store.unfinished import parse_unfinished

Files = Mapping[str, bytes]  # by path within the results folder

RESULT, LINES = ".json", ".jsonl"


def is_stored(path: str) -> bool:
    """Locks, drafts and damaged files stay where they are, and no path leads out of the folder."""
    parts = path.split("/")
    is_plain = all(part and part.isprintable() and not part.startswith(".") for part in parts)
    return is_plain and "\\" not in path and path.endswith((RESULT, LINES, UNFINISHED))


def is_log(path: str) -> bool:
    """A log, such as triage.jsonl or rechecks.jsonl, only ever gains lines."""
    return path.endswith(LINES) and not (path.endswith(EVIDENCE) or is_part(path))


def group_of(path: str) -> str:
    """A result, its evidence and its unfinished note only make sense together."""
    for suffix in (EVIDENCE, UNFINISHED):
        if path.endswith(suffix):
            return path.removesuffix(suffix) + RESULT
    return path


def is_intact(content: bytes | None) -> bool:
    try:
        return bool(parse_object(content or b""))
    except ValueError:
        return False


def parts_needed(files: Files) -> set[str]:
    needed = set()
    for path, content in files.items():
        for text in lines_of(content) if path.endswith(EVIDENCE) else ():
            with contextlib.suppress(ValueError):
                if isinstance(line := parse_line(text), PackedLine):
                    needed |= {
                        posixpath.join(posixpath.dirname(path), part_path(n)) for n in line.needs
                    }
    return needed


def merge_group(
    path: str, old: Files, new: Files, warn: Warn, shared: Files | None = None
) -> dict[str, bytes]:
    """Adds `new` to `old` for the group `path`. `shared` has the parts that they need."""
    merged = {**new, **old}
    parts = SharedParts(Path(path).parent, warn, lambda part: (shared or {}).get(part.as_posix()))
    for name in new.keys() & old.keys():
        if name.endswith(EVIDENCE):
            merged[name] = merge_evidence(old[name], new[name], parts)
        elif is_log(name):
            merged[name] = union_of_lines(old[name], new[name])
        elif name.endswith(LINES):
            merged[name] = intact_copy(name, old[name], new[name])
    if not path.endswith(RESULT):
        return merged

    has_old, has_new = is_intact(old.get(path)), is_intact(new.get(path))
    if path in new and not has_new:
        warn(f"{path} is damaged, and was passed over")
        if path not in old:
            del merged[path]
    if has_new and not has_old:
        merged[path] = new[path]
    elif has_new and old[path] != new[path]:
        try:
            lines = merged.get(path.removesuffix(RESULT) + EVIDENCE)
            evidence = Evidence(lines, Path(path), lambda _: None, parts)
            merged |= _merge_documents(path, old, new, evidence, lambda t: warn(f"{path}: {t}"))
        except (ValueError, TypeError, KeyError) as error:
            warn(f"the two copies of {path} do not fit together ({error!r}); the first one stays")
    note = path.removesuffix(RESULT) + UNFINISHED
    if (has_old and note not in old) or (has_new and note not in new):
        merged.pop(note, None)
    return merged


def _merge_documents(path: str, old: Files, new: Files, evidence: Evidence, warn: Warn) -> Files:
    name = path.rpartition("/")[2]
    if name == "machine.json":
        return {path: new[path]}
    if name == benchmark_list.NAME:
        # asv publishes only what this file lists, so it keeps what any runner has measured.
        before, after = parse_object(old[path]), parse_object(new[path])
        entries = before | {key: _merge_entry(before.get(key), e) for key, e in after.items()}
        # One of the copies if it says the same, so that merging again changes nothing.
        same = (copy[path] for copy, own in ((old, before), (new, after)) if own == entries)
        return {path: next(same, None) or json.dumps(entries, sort_keys=True).encode()}

    stem = path.removesuffix(RESULT)
    benchmarks = _benchmarks_behind(evidence.records)
    first, second = (
        StoredResult(
            ResultFile.parse(c[path]),
            evidence,
            parse_unfinished(c.get(stem + UNFINISHED)),
            benchmarks,
        )
        for c in (old, new)
    )
    joined = _merge_results(first, second, warn)
    copies = (old[path], first.file), (new[path], second.file)
    alike = (content for content, file in copies if _meaning(file) == _meaning(joined))
    files = {path: next(alike, None) or joined.encoded()}
    if second.note and _last_started(second.file) >= _last_started(first.file):
        files[stem + UNFINISHED] = new[stem + UNFINISHED]
    return files


def _merge_results(old: StoredResult, new: StoredResult, warn: Warn) -> ResultFile:
    commits = {each.file.header["commit_hash"] for each in (old, new)}
    if len(commits) > 1 or {each.file.header["version"] for each in (old, new)} != {FORMAT}:
        raise ValueError("another format or commit")
    versions = {**old.file.versions, **new.file.versions}
    for name in old.file.rows.keys() & new.file.rows.keys():
        versions[name] = merge_versions(old.candidates(name), new.candidates(name), warn)
    header = max(new.file, old.file, key=_last_started).header
    return ResultFile(header, versions, {**old.file.notes, **new.file.notes})


def _benchmarks_behind(records: list[Record]) -> dict[str, Benchmark]:
    """An archive need not hold benchmarks.json, but a derived series' name tells its source."""
    names = {record.benchmark for record in records}
    derived = [
        Benchmark(derived_name(name, metric), derived_from=name, metric=metric)
        for name in names
        for metric in METRICS
    ]
    return {each.name: each for each in (*derived, *map(Benchmark, names))}


def _last_started(file: ResultFile) -> float:
    return max((row.started_at for row in file.rows.values()), default=0)


def _merge_entry(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if any(old.get(key) != new.get(key) for key in ("version", "param_names")):
        return new
    axes = zip(old["params"], new["params"], strict=True)
    # The longer list sets the order, so that a short sweep does not reshuffle a full one.
    params = [list(dict.fromkeys([*max(one, other, key=len), *one, *other])) for one, other in axes]
    return {**new, "params": params}


def _meaning(file: ResultFile) -> str:
    """Gives one text for two files that differ only in how they spell their columns."""
    rows = {
        name: [
            {k: v for k, v in {**row.columns, "result": row.values}.items() if v is not None}
            for row in own
        ]
        for name, own in file.versions.items()
    }
    return json.dumps([{**file.header, "result_columns": None}, file.notes, rows], sort_keys=True)
