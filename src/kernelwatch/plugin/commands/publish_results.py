"""Gives asv's own publisher the histories that we have read, in place of the result files."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from asv import util
from asv.commands import publish
from asv.console import log
from asv.machine import iter_machine_files
from asv.plugins import regressions

from kernelwatch.history.change import Change
from kernelwatch.model.record import CaseKey
from kernelwatch.plugin.commands.publish_graphs import ArrayGraphSet, Column, Source
from kernelwatch.plugin.patching import replaced
from kernelwatch.store.history import History, Result, Track

_LAST_DATE = 1e11


class _Results:
    """As much of asv's `Results` as its publisher uses. A value is only where to look for it."""

    def __init__(self, result: Result, row: int, sources: Mapping[str, Source]) -> None:
        self.commit_hash, self.date = result.commit, round(1000 * result.date)
        self.params, self.env_vars = {"machine": result.machine, **result.setup}, result.variables
        self._started, self._row, self._sources = round(1000 * result.started_at), row, sources

    @property
    def started_at(self) -> dict[str, int | None]:
        return dict.fromkeys(self._sources, self._started or None)

    def get_result_keys(self, benchmarks: Any) -> list[str]:
        return [n for n, each in self._sources.items() if each.rows[self._row] and n in benchmarks]

    def get_result_value(self, name: str, params: Any) -> Any:
        return [(self._sources[name], self._row)]

    def get_result_stats(self, name: str, params: Any) -> list[None]:
        return [None]


@contextlib.contextmanager
def fed_from(
    histories: Sequence[History], changes: Iterable[Change], repo: Any, folder: str
) -> Iterator[None]:
    """While this lasts, asv's publisher reads no result and looks for no step itself."""
    machine_files = dict(_sound_machine_files(folder))
    known = repo.get_revisions({commit for history in histories for commit in history.dates})
    starts = defaultdict(set)
    for change in changes:
        if change.is_move:
            starts[change.series.key].add(change.after)
    results = []
    for history in histories:
        if history.machine not in machine_files.values():
            log.warning(f"asv's own pages leave out {history.machine}, for want of a machine.json")
            continue
        sources = _sources(history, starts)
        results += [
            _Results(result, row, sources)
            for row, result in enumerate(history.results)
            if result.commit in known and _is_publishable(result)
        ]
    replacements = [
        (publish, "iter_results", lambda _: results),
        (regressions, "iter_results", lambda _: results),
        (publish, "iter_machine_files", lambda _: machine_files),
        (publish, "GraphSet", ArrayGraphSet),
        (util, "get_multiprocessing_pool", lambda _: ThreadPool(1)),
        # asv asks git again for every series that has a step.
        (type(repo), "get_hashes_from_range", functools.cache(type(repo).get_hashes_from_range)),
    ]
    with replaced(replacements):
        yield


def _sources(history: History, starts: Mapping[CaseKey, Set[Result]]) -> dict[str, Source]:
    """They are keyed as in benchmarks.json. asv shows only the cases and version listed there."""
    listed: defaultdict[str, dict[Any, Track]] = defaultdict(dict)
    for track in history.tracks:
        if name := track.series.benchmark.entry.get("name"):
            version = track.series.benchmark.version
            listed[name][track.series.case.params] = track.of_version(version)

    def column(track: Track | None) -> Column | None:
        if track is None:
            return None
        results = starts.get(track.series.key) or starts.get(track.series.judged_by.key) or ()
        steps = {history.positions[r] for r in results if r in history.positions}
        return Column(track.values, steps)

    sources = {}
    for name, tracks in listed.items():
        benchmark = next(iter(tracks.values())).series.benchmark
        is_present = np.any([track.present for track in tracks.values()], axis=0)
        sources[name] = Source(
            [column(tracks.get(case)) for case in itertools.product(*benchmark.params)],
            is_present.tolist(),
            is_scalar=not benchmark.params,
        )
    return sources


def _is_publishable(result: Result) -> bool:
    # asv puts the parameters in sets, and its feed turns the dates into text.
    values = *result.setup.values(), *result.variables.values()
    if any(isinstance(each, list | dict) for each in values):
        fault = "a parameter of its machine or environment is a list or an object"
    elif not all(0 <= each < _LAST_DATE for each in (result.date, result.started_at)):
        fault = "a date is out of range"
    else:
        return True
    log.warning(f"asv's own pages leave out {result.path}: {fault}")
    return False


def _sound_machine_files(folder: str) -> Iterator[tuple[str, str]]:
    for path in iter_machine_files(folder):
        try:
            name = util.load_json(path)["machine"]
        except (util.UserError, ValueError, TypeError, KeyError):
            name = None
        if isinstance(name, str):
            yield path, name
        else:
            log.warning(f"{path} is damaged; asv's own pages leave its machine out")
