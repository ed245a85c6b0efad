"""What a timeline has: its benchmarks, their parameters, metrics and tracks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelwatch.compare.thresholds import threshold_for
from kernelwatch.model.case import Case, Series
from kernelwatch.model.record import Params, Record
from kernelwatch.model.settings import Settings
from kernelwatch.site.tracks import Tracks
from kernelwatch.store.families import Family, are_numbers, label
from kernelwatch.store.history import Track

_TIME_UNITS = ("seconds", "s", "ms", "us", "μs", "ns")


class Catalogue:
    def __init__(
        self,
        tracks: Tracks,
        timings: Mapping[str, Mapping[str, Record]],
        open_sizes: Mapping[Series, float],
        settings: Settings,
    ) -> None:
        self._cases, self._open_sizes, self._settings = tracks.cases, open_sizes, settings
        self._timings = timings
        self._benchmarks: list[dict[str, Any]] = []
        self._presences: dict[tuple[int, ...], int] = {}

    def as_data(self) -> dict[str, Any]:
        return {"benchmarks": self._benchmarks, "presences": list(self._presences)}

    def add(self, family: Family, files: Mapping[Track, int], latest: Sequence[Record]) -> None:
        """`files` gives each track's file of series, and `latest` the family's newest records."""
        own = family.benchmarks[0]
        places = dict(_places(family))
        examples = {track.series.benchmark: track.series for track in family.tracks}
        self._benchmarks.append(
            {
                "number": len(self._benchmarks),
                "name": family.name,
                "method": family.source,
                "formerNames": self._settings.renames.former(family.name),
                "title": own.pretty_name,
                "doc": own.doc,
                "code": own.code,
                "isCurrent": family.is_current,
                "measuresSpeed": own.unit in _TIME_UNITS
                or (own.higher_is_better and own.unit.endswith("/s")),
                "latest": family.measured[-1],
                "presence": self._presence(np.any([t.present for t in family.tracks], axis=0)),
                "versions": _versions(family),
                "axes": [_axis(family, position) for position in range(len(family.axes))],
                "providerAxis": family.provider_axis,
                "sizeAxis": family.size_axis,
                "isSum": bool(own.parts),
                "skipped": self._skipped(family, latest),
                "metrics": [self._metric(examples[each]) for each in family.benchmarks],
                "tracks": [
                    self._track(each, files[each]) | places[each.series.case.params]
                    for each in family.tracks
                ],
            }
        )

    def _track(self, track: Track, file: int) -> dict[str, Any]:
        series, case = track.series, self._cases[track.series.case]
        rare = {
            "isPeer": series.case.is_peer,
            "isQuarantined": self._settings.quarantined.matches(series),
            "threshold": self._settings.threshold_of(series),
            "openSize": self._open_sizes.get(series),
        }
        return {
            "id": case.tracks[series.metric],
            "case": case.number,
            "file": file,
            "metric": series.metric,
            "presence": self._presence(track.present),
            **{name: value for name, value in rare.items() if value},
        }

    def _metric(self, series: Series) -> dict[str, Any]:
        timings = {"": None, **self._timings.get(series.case.benchmark.name, {})}
        return {
            "key": series.metric,
            "series": series.benchmark.name,
            "unit": series.benchmark.unit,
            "higherIsBetter": series.benchmark.higher_is_better,
            "isRate": series.benchmark.restates_time,
            "thresholds": {
                timing: threshold_for(series, record, Settings())
                for timing, record in timings.items()
            },
        }

    def _presence(self, present: NDArray[np.bool_]) -> int:
        """Numbers the list of where each run of results starts and stops."""
        edges = np.flatnonzero(np.diff(present, prepend=False, append=False))
        return self._presences.setdefault(tuple(edges.tolist()), len(self._presences))

    def _skipped(self, family: Family, records: Sequence[Record]) -> list[dict[str, Any]]:
        """Gives labels and not positions, since a value that never ran is on no axis."""
        reasons = {
            record.params: record.reason if record.status == "skipped" else None
            for record in records
            if self._settings.renames.current(record.benchmark) == family.source
            and len(record.params) == len(family.tracks[0].series.case.params)
        }
        return [
            {
                "labels": [
                    axis.get(value) or label(value)
                    for axis, value in zip(family.axes, family.values(params), strict=True)
                ],
                "isPeer": Case(family.benchmarks[0], params).is_peer,
                "reason": reason,
            }
            for params, reason in reasons.items()
            if reason
        ]


def _places(family: Family) -> Iterator[tuple[Params, dict[str, Any]]]:
    """Gives each case's place on the axes, and what cannot be told from that."""
    positions = [{value: at for at, value in enumerate(axis)} for axis in family.axes]
    listed = [set(map(label, values)) for values in family.benchmarks[0].params]
    for params, values in family.cases.items():
        rare = {
            "stored": values != params and params,
            "isUnlisted": any(label(v) not in own for v, own in zip(params, listed, strict=False)),
        }
        at = [axis[value] for axis, value in zip(positions, values, strict=True)]
        yield params, {"at": at, **{name: value for name, value in rare.items() if value}}


def _axis(family: Family, position: int) -> dict[str, Any]:
    axis = family.axes[position]
    return {
        "name": family.param_names[position],
        "stored": list(axis),
        "labels": list(axis.values()),
        "listed": list(map(label, dict.fromkeys(family.listed[position]))),
        "isNumeric": are_numbers(axis),
    }


def _versions(family: Family) -> list[dict[str, Any]]:
    versions = np.full(len(family.tracks[0].values), None, object)
    for track in reversed(family.own_tracks):
        versions[track.present] = track.versions[track.present]
    starts: list[dict[str, Any]] = []
    for index, version in enumerate(versions):
        if version and (not starts or starts[-1]["version"] != version):
            starts.append({"at": index, "version": version})
    return starts
