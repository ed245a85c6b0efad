"""Keeps from asv's own publisher the files and values that would crash or hang it."""

import math
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asv import util
from asv.commands import publish
from asv.console import log
from asv.machine import iter_machine_files
from asv.plugins import regressions
from asv.results import Results, iter_results_paths

from kernelwatch.plugin.patching import replaced

# asv squares and sums its values.
_LARGEST = 1e100
_LAST_TIMESTAMP = 1e14


@contextmanager
def only_sound_results(paths: Set[Path]) -> Iterator[None]:
    """While this lasts, asv reads only `paths`, and takes their faulty values as skipped."""
    wanted = {path.resolve() for path in paths}

    def sound_results(folder: str) -> Iterator[Any]:
        for root, name, machine in iter_results_paths(folder):
            path = Path(root, name).resolve()
            if path not in wanted:
                continue
            try:
                results = Results.load(str(Path(root, name)), machine_name=machine)
                _clean(results)
            except (util.UserError, ValueError, TypeError, AttributeError, LookupError) as error:
                log.warning(f"asv's own pages leave out {Path(root, name)}: {error}")
                wanted.remove(path)
            else:
                yield results

    replacements = [
        (publish, "iter_results", sound_results),
        (regressions, "iter_results", sound_results),
        (publish, "iter_machine_files", _sound_machine_files),
    ]
    with replaced(replacements):
        yield


def _sound_machine_files(folder: str) -> Iterator[str]:
    for path in iter_machine_files(folder):
        try:
            is_sound = isinstance(util.load_json(path)["machine"], str)
        except (util.UserError, ValueError, TypeError, KeyError):
            is_sound = False
        if is_sound:
            yield path
        else:
            log.warning(f"{path} is damaged; asv's own pages leave its machine out")


def _clean(results: Any) -> None:
    # asv puts these in sets.
    hash((*results.params.values(), *results.env_vars.values()))
    # Its feed turns these into dates.
    for stamp in (results.date, *filter(None, results.started_at.values())):
        if not 0 <= stamp < _LAST_TIMESTAMP:
            raise ValueError(f"{stamp} is no date")
    for name, cells in list(results._results.items()):
        if cells is None:
            continue
        axes = results._benchmark_params[name] = results._benchmark_params[name] or []
        if not isinstance(cells, list) or len(cells) != math.prod(map(len, axes)):
            del results._results[name]
            continue
        for index, cell in enumerate(cells):
            if cell is not None and not _is_modest(cell):
                cells[index] = math.nan
        stats = results._stats[name]
        if stats and (len(stats) != len(cells) or not all(map(_has_usable_interval, stats))):
            results._stats[name] = None


def _has_usable_interval(stats: dict[str, Any]) -> bool:
    ends = stats.get("ci_99_a", 0.0), stats.get("ci_99_b", 0.0)
    return type(ends[0]) is type(ends[1]) is float or all(map(_is_modest, ends))


def _is_modest(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST
