"""The origin of every value of a history, at a fraction of the cost of its records."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kernelwatch.model.record import CaseKey, Origin, System
from kernelwatch.store.record_index import Glance, gave, glance_at, glances_of
from kernelwatch.store.stored_result import StoredResult

if TYPE_CHECKING:
    from kernelwatch.store.history import Result, Track

OriginRow = list[Origin | None]  # of one result


class OriginTable:
    """A row for each result and a column for each case. Equal origins are one object."""

    def __init__(
        self,
        results: Sequence["Result"],
        tracks: Sequence["Track"],
        open_whole: Callable[["Result"], StoredResult],
        open_evidence: Callable[["Result"], StoredResult],
    ) -> None:
        """`open_evidence` may leave out the result file, whose values the tracks have."""
        self._results, self._all_tracks = results, tracks
        self._open_whole, self._open_evidence = open_whole, open_evidence
        self._rows: dict[Result, OriginRow] = {}
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._systems: dict[tuple[Any, ...], System] = {}

    def row(self, result: "Result") -> OriginRow:
        if result not in self._rows:
            self._rows[result] = list(self._interned(self._glances_behind(result)))
        return self._rows[result]

    def column(self, case: CaseKey, rows: Sequence[OriginRow]) -> list[Origin | None]:
        at = self._columns.get(case)
        return [None] * len(rows) if at is None else [row[at] for row in rows]

    @cached_property
    def _tracks(self) -> dict[str, list["Track"]]:
        own = defaultdict(list)
        for track in self._all_tracks:
            if not track.series.benchmark.derived_from:
                own[track.series.benchmark.name].append(track)
        return own

    @cached_property
    def _columns(self) -> dict[CaseKey, int]:
        tracks = (track for group in self._tracks.values() for track in group)
        return {track.series.key: at for at, track in enumerate(tracks)}

    @cached_property
    def _positions(self) -> dict["Result", int]:
        return {result: at for at, result in enumerate(self._results)}

    def _glances_behind(self, result: "Result") -> Iterator[Glance | None]:
        stored, at = self._open_evidence(result), self._positions[result]
        for name, tracks in self._tracks.items():
            glances = glances_of(stored, name)
            for track in tracks:
                value = None if track.failed[at] else track.values.item(at)
                # A NaN in a track does not tell whether the result has the case at all.
                is_stored = value is None or not math.isnan(value)
                if not (found := glances.get(track.series.case.params)):
                    yield None
                elif is_stored and len(found) == 1 and gave(found[0], value, track.versions[at]):
                    yield found[0]
                else:
                    record = self._open_whole(result).point(track.series).record
                    yield glance_at(record) if record else None

    def _interned(self, glances: Iterator[Glance | None]) -> Iterator[Origin | None]:
        latest = shared = None
        for glance in glances:
            if glance is None:
                yield None
                continue
            record, _, signature, system, _ = glance
            if shared is None or (system is not latest and system != shared):
                facts = system.cpu, system.gpu, system.gpu_uuid, system.driver
                shared = self._systems.setdefault((*facts, *system.libraries.items()), system)
            latest, timer = system, (record.method, record.bound, record.timer_revision)
            if (origin := self._origins.get(key := (signature, id(shared), timer))) is None:
                origin = self._origins[key] = Origin(signature, shared, *timer)
            yield origin
