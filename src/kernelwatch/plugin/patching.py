"""Replaces parts of asv for a while, and stands in for the ways that it reads its files."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.results import iter_results_for_machine_and_hash, iter_results_paths

from kernelwatch.errors import require_sound_machine
from kernelwatch.store.files import write_atomically
from kernelwatch.store.result_file import ResultFile
from kernelwatch.store.stored_result import finished_commit, read_result_file
from kernelwatch.store.unfinished import read_unfinished


@contextlib.contextmanager
def replaced(replacements: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Each replacement is a module or class, a name in it, and what takes that name's place."""
    with contextlib.ExitStack() as undo:
        for owner, name, replacement in replacements:
            undo.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, replacement)
        yield


def open_file(path: str, mode: str = "r", **options: Any) -> Any:
    """Stands in for asv's, so that a file which an editor gave a byte-order mark still loads."""
    if mode == "r":
        options["encoding"] = "utf-8-sig"
    return Path(path).open(mode, **options)


def load(original: Callable[..., Any], path: str, *arguments: Any, **keywords: Any) -> Any:
    """asv passes over a file that raises its UserError, and stops at any other damage."""
    try:
        return original(path, *arguments, **keywords)
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise util.UserError(f"Error loading '{path}': {error}") from error


def check_output(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """asv takes any failure of a checkout or a build for the commit's, and drops its output."""
    try:
        return original(*arguments, **keywords)
    except util.ProcessError as error:
        require_sound_machine(f"{error.stdout}\n{error.stderr}")
        raise


def keeping_notes(save: Callable[[Any, str], None]) -> Callable[[Any, str], None]:
    """`asv rm` writes a result anew, and would drop the other versions of what it keeps."""

    def replacement(results: Any, folder: str) -> None:
        old = read_result_file(path := Path(folder, results._filename), lambda _: None)
        if old is None or not old.stored_notes():
            return save(results, folder)
        kept = {name: old.versions[name] for name in results.get_all_result_keys()}
        notes = {name: note for name, note in old.notes.items() if name != "whole_suite"}
        return write_atomically(path, ResultFile(old.header, kept, notes).encoded())

    return replacement


def finished_results_of(results_dir: str, machine: str, commit: str) -> list[Any]:
    results = iter_results_for_machine_and_hash(results_dir, machine, commit)
    return [r for r in results if read_unfinished(Path(results_dir, r._filename)) is None]


def finished_commits(results_dir: str) -> list[str]:
    """Uses our reader, since asv's takes twice as long."""
    paths = (Path(folder, name) for folder, name, _ in iter_results_paths(results_dir))
    return list(set(filter(None, (finished_commit(path, log.warning) for path in paths))))
