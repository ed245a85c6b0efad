"""asv's `Results`, saved without losing what is already on disk."""

import itertools
import json
import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.results import Results, iter_results, iter_results_for_machine_and_hash
from asv.runner import BenchmarkResult

from kernelwatch.store.files import folder_lock, write_atomically
from kernelwatch.store.unfinished import read_unfinished

_COLUMNS = ("_results", "_samples", "_stats")


def write_json(path: str, data: Any, api_version: int | None = None, compact: bool = False) -> None:
    """In place of asv's, which truncates the file before it writes."""
    if api_version is not None:
        data = {**data, "version": api_version}
    text = json.dumps(data) if compact else json.dumps(data, indent=4, sort_keys=True)
    write_atomically(Path(path), text)


def open_file(path: str, mode: str = "r", **options: Any) -> Any:
    """In place of asv's, so that a file which an editor gave a byte-order mark still loads."""
    if mode == "r":
        options["encoding"] = "utf-8-sig"
    return Path(path).open(mode, **options)


def load(original: Callable[..., Any], path: str, machine_name: str | None = None) -> Any:
    """asv passes over a result that raises its UserError, and stops at any other damage."""
    try:
        return original(path, machine_name)
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise util.UserError(f"Error loading results file '{path}': {error}") from error


def finished_results_of(results_dir: str, machine: str, commit: str) -> list[Any]:
    return _finished(results_dir, iter_results_for_machine_and_hash(results_dir, machine, commit))


def finished_commits(results_dir: str) -> list[str]:
    return list(
        {result.commit_hash for result in _finished(results_dir, iter_results(results_dir))}
    )


def _finished(results_dir: str, results: Iterable[Any]) -> list[Any]:
    return [r for r in results if read_unfinished(Path(results_dir, r._filename)) is None]


@dataclass(frozen=True)
class Update:
    """One series' new result at one parameter combination."""

    entry: dict[str, Any]
    params: tuple[str, ...]
    samples: list[float] | None  # None: failed. Empty: skipped.
    started_at: float
    calls: int = 1
    duration: float | None = None
    keep_samples: bool = False
    # A quick or unfinished measurement fills a gap, but never replaces an earlier run's number.
    tentative: bool = False


class MergingResults(Results):
    """Remembers its updates, and applies them to the file's latest contents when it saves."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.results_dir: str | None = None  # stays None if asv does not mean to save
        self._unsaved: list[Update] = []
        self._own_numbers: set[tuple[str, tuple[str, ...]]] = set()
        self._text_seen: bytes | None = None

    @property
    def path(self) -> Path:
        assert self.results_dir is not None
        return Path(self.results_dir, self._filename)

    def load_data(self, result_dir: str) -> None:
        self.results_dir = result_dir
        with folder_lock(self.path.parent):
            self._refresh()

    def update_case(self, update: Update) -> None:
        self._unsaved.append(update)
        self._apply(update)

    def add_result(self, benchmark: dict[str, Any], result: Any, **options: Any) -> None:
        """asv itself calls this only to fail the cases of a commit that did not build."""
        selected = options.get("selected_idx")
        for index, params in enumerate(itertools.product(*benchmark["params"])):
            if selected is None or index in selected:
                self.update_case(Update(benchmark, params, None, options["started_at"].timestamp()))
        self.stderr[benchmark["name"]] = result.stderr
        self.errcode[benchmark["name"]] = result.errcode

    def save(self, result_dir: str) -> None:
        self.results_dir = result_dir
        with folder_lock(self.path.parent):
            if self._refresh():
                for update in self._unsaved:
                    self._apply(update)
            super().save(result_dir)
            self._text_seen = self.path.read_bytes()
        self._unsaved.clear()

    def stored(self, entry: dict[str, Any], params: tuple[str, ...], column: str) -> Any:
        """The "_results", "_samples" or "_stats" of a case, if its version is the entry's."""
        if self.benchmark_version.get(entry["name"]) != entry["version"]:
            return None
        return self._by_params(entry["name"], column).get(params)

    def _refresh(self) -> bool:
        """Loads the file if someone else has written it."""
        if not self.path.exists() or (text := self.path.read_bytes()) == self._text_seen:
            return False
        durations = {name: value for name, value in self.duration.items() if name.startswith("<")}
        try:
            super().load_data(self.results_dir)
        except util.UserError as error:
            if "is stored in" in str(error):
                # Whole, but in another of asv's formats.
                raise
            aside = self.path.with_suffix(f".damaged-{uuid.uuid4().hex[:8]}")
            self.path.rename(aside)
            log.warning(f"{self.path} is damaged ({error}); kept as {aside.name}")
            return False
        self.duration.update(durations)
        self._text_seen = text
        return True

    def _by_params(self, name: str, column: str) -> dict[tuple[str, ...], Any]:
        combinations = list(itertools.product(*self._benchmark_params[name]))
        values = getattr(self, column)[name] or [None] * len(combinations)
        return dict(zip(combinations, values, strict=False))

    def _apply(self, update: Update) -> None:
        entry, name = update.entry, update.entry["name"]
        if update.tentative and self._would_replace_a_number(update):
            return
        self._own_numbers.add((name, update.params))

        params = self._widen(entry)
        combinations = list(itertools.product(*params))
        index = combinations.index(update.params)
        blanks: tuple[Any, ...] = math.nan, None, None
        result, samples, number = ([blank] * len(combinations) for blank in blanks)
        if update.samples:
            result[index], samples[index], number[index] = True, update.samples, update.calls
        elif update.samples is None:
            result[index] = None
        errors = self.stderr.get(name, ""), self.errcode.get(name, 0)
        super().add_result(
            {**entry, "params": params},
            BenchmarkResult(result, samples, number, errors[1], errors[0], None),
            started_at=datetime.fromtimestamp(update.started_at, UTC),
            duration=update.duration,
            record_samples=True,
            selected_idx={index},
        )
        if not update.keep_samples:
            self.remove_samples(name, [index])

    def _would_replace_a_number(self, update: Update) -> bool:
        name = update.entry["name"]
        if self.benchmark_version.get(name) != update.entry["version"]:
            # A series holds one version, so all of the other's numbers would go.
            return not all(map(util.is_na, self._results.get(name) or ()))
        old = self.stored(update.entry, update.params, "_results")
        return not util.is_na(old) and (name, update.params) not in self._own_numbers

    def _widen(self, entry: dict[str, Any]) -> list[list[str]]:
        """Makes room for the entry's parameter values. asv would drop the ones it lacks."""
        name, params = entry["name"], entry["params"]
        stored = self._benchmark_params.get(name)
        if self.benchmark_version.get(name) != entry["version"] or len(stored) != len(params):
            self.benchmark_version.pop(name, None)
            return list(params)
        union = [list(dict.fromkeys(new + old)) for new, old in zip(params, stored, strict=True)]
        if union != stored:
            for column, blank in zip(_COLUMNS, (math.nan, None, None), strict=True):
                known = self._by_params(name, column)
                getattr(self, column)[name] = [
                    known.get(c, blank) for c in itertools.product(*union)
                ]
            self._benchmark_params[name] = union
        return union
