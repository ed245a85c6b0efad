"""Results as a tidy table: a row per commit, case and metric, and a column per parameter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelwatch.report.csv.cells import Cell, utc_time
from kernelwatch.store.families import Family
from kernelwatch.store.history import History, Track


@dataclass(frozen=True)
class Selection:
    """Some tracks of one family, and the results of `history` to export them at."""

    history: History
    family: Family
    tracks: Sequence[Track]
    results: Sequence[int]


def tidy_rows(selections: Sequence[Selection]) -> Iterator[list[Cell]]:
    """A failed case has a row without a value; a skipped one has none."""
    names = list(dict.fromkeys(name for each in selections for name in each.family.param_names))
    yield [
        *("machine", "environment", "commit", "date", "benchmark", "metric"),
        *(f"param_{name}" for name in names),
        *("status", "value", "unit", "q25", "q75", "version"),
    ]
    for selection in selections:
        history, family = selection.history, selection.family
        dates = {
            i: utc_time(history.results[i].date, "%Y-%m-%dT%H:%M:%SZ") for i in selection.results
        }
        for track in (each for own in selection.tracks for each in (own, *own.others)):
            labels, present = family.labels(track.series.case.params), track.present
            assert track.quartiles is not None
            for index in (index for index in selection.results if present[index]):
                yield [
                    history.machine,
                    history.environment,
                    history.results[index].commit,
                    dates[index],
                    family.name,
                    track.series.metric,
                    *map(labels.get, names),
                    "failed" if track.failed[index] else "ok",
                    track.values[index],
                    track.series.benchmark.unit,
                    *track.quartiles[index],
                    track.versions[index],
                ]
