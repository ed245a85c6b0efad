"""The origin of each value of a result, at a fraction of the cost of its records."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernelwatch.model.case import Series
from kernelwatch.model.record import Origin, System
from kernelwatch.store.record_index import IndexEntry, index_of
from kernelwatch.store.stored_result import StoredResult

Cell = tuple[Series, float | None, str | None]  # with the value and the version that are stored


class OriginReader:
    """Hands out equal origins as one object."""

    def __init__(self) -> None:
        self._origins: dict[tuple[Any, ...], Origin] = {}
        self._systems: dict[tuple[Any, ...], System] = {}

    def read(
        self, evidence: StoredResult, cells: Iterable[Cell], open_whole: Callable[[], StoredResult]
    ) -> Iterator[Origin | None]:
        """`evidence` may lack the result file, which is needed only where the record is unclear."""
        latest = shared = None
        for entry in _entries(evidence, cells, open_whole):
            if entry is None:
                yield None
                continue
            record, system = entry.record, entry.system
            if shared is None or (system is not latest and system != shared):
                facts = system.cpu, system.gpu, system.gpu_uuid, system.driver
                shared = self._systems.setdefault((*facts, *system.libraries.items()), system)
            latest, timer = system, (record.method, record.bound, record.timer_revision)
            own = *timer, record.overwrites, record.restored, entry.digest
            if (origin := self._origins.get(key := (entry.signature, id(shared), own))) is None:
                origin = self._origins[key] = Origin(entry.signature, shared, *own)
            yield origin


def _entries(
    evidence: StoredResult, cells: Iterable[Cell], open_whole: Callable[[], StoredResult]
) -> Iterator[IndexEntry | None]:
    index = functools.cache(functools.partial(index_of, evidence))
    for series, value, version in cells:
        # A NaN does not tell whether the result has the case at all.
        is_stored = value is None or not math.isnan(value)
        entries = index(series.benchmark.name).get(series.case.params, ())
        if not (entries := [each for each in entries if each.is_of(version)]):
            yield None
        elif is_stored and len(entries) == 1 and entries[0].matches(value, version):
            yield entries[0]
        else:
            record = open_whole().point(series, version).record
            yield IndexEntry.of(record) if record else None
