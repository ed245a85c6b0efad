"""Results as a tidy table: a row per commit, case and metric, and a column per parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.report.csv.cells import Cell, utc_time
from kernelwatch.store.history import History
from kernelwatch.store.methods import Method, Track


@dataclass(frozen=True)
class Selection:
    """Some tracks of one method, and the runs of `history` to export them at."""

    history: History
    method: Method
    tracks: Sequence[Track]
    runs: Sequence[int]


def tidy_rows(selections: Sequence[Selection]) -> Iterator[list[Cell]]:
    """A failed case has a row without a value; a skipped one has none."""
    names = list(dict.fromkeys(name for each in selections for name in each.method.param_names))
    yield [
        *("machine", "environment", "commit", "date", "benchmark", "metric"),
        *(f"param_{name}" for name in names),
        *("status", "value", "unit", "q25", "q75", "version"),
    ]
    for selection in selections:
        history, method = selection.history, selection.method
        dates = {i: utc_time(history.runs[i].date, "%Y-%m-%dT%H:%M:%SZ") for i in selection.runs}
        for track in selection.tracks:
            labels, present, details = method.labels(track.params), track.present, track.details
            for index in (index for index in selection.runs if present[index]):
                yield [
                    history.machine,
                    history.environment,
                    history.runs[index].commit,
                    dates[index],
                    method.name,
                    track.metric,
                    *map(labels.get, names),
                    "failed" if details.failed[index] else "ok",
                    track.values[index],
                    track.benchmark.unit,
                    details.low[index],
                    details.high[index],
                    track.part_at(index).version,
                ]
