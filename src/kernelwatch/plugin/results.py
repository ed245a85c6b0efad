"""Stands in for the ways that asv reads and writes its files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.results import Results, iter_results_for_machine_and_hash, iter_results_paths

from kernelwatch.store.result_file import FORMAT
from kernelwatch.store.stored_result import read_result_file
from kernelwatch.store.unfinished import read_unfinished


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


def finished_results_of(results_dir: str, machine: str, commit: str) -> list[Any]:
    results = iter_results_for_machine_and_hash(results_dir, machine, commit)
    return [r for r in results if read_unfinished(Path(results_dir, r._filename)) is None]


def finished_commits(results_dir: str) -> list[str]:
    """Uses our reader, since asv's takes twice as long."""
    paths = (Path(folder, name) for folder, name, _ in iter_results_paths(results_dir))
    files = (read_result_file(p, log.warning) for p in paths if read_unfinished(p) is None)
    return list({file.header["commit_hash"] for file in files if file})


class ResultsInMemory(Results):
    """What asv's commands look at after a run. The file is left to the recorder."""

    path: Path | None = None  # stays None if asv does not mean to save

    def load_data(self, result_dir: str) -> None:
        self.path = Path(result_dir, self._filename)

    def save(self, result_dir: str) -> None:
        pass

    def header(self) -> dict[str, Any]:
        keys = "commit_hash", "env_name", "date", "params", "python", "requirements", "env_vars"
        durations = {name: seconds for name, seconds in self.duration.items() if name[0] == "<"}
        header = {key: getattr(self, f"_{key}") for key in keys}
        return {**header, "durations": durations, "version": FORMAT}
