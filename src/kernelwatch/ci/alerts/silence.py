"""The machines that have stopped measuring, although there is work for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kernelwatch.git.history import committed_at
from kernelwatch.model.grouping import grouped
from kernelwatch.report.timelines import Timeline

DAYS_UNTIL_SILENT, _DAYS_UNTIL_RETIRED = 3, 30
_DAY = 86400


@dataclass(frozen=True)
class MachineActivity:
    machine: str
    measured_at: float
    newest: str  # the newest commit that it has measured
    waiting: int  # how many commits came after that one
    days_silent: float  # with a commit to measure

    @property
    def is_silent(self) -> bool:
        return self.days_silent > DAYS_UNTIL_SILENT

    @property
    def is_retired(self) -> bool:
        return self.days_silent > _DAYS_UNTIL_RETIRED


def machine_activities(timelines: Iterable[Timeline], now: float) -> Iterator[MachineActivity]:
    """All environments of a machine count as one, so that a new Python silences nothing."""
    for machine, own in grouped(timelines, lambda each: each.history.machine).items():
        results = [(t.positions[r.commit], r) for t in own for r in t.history.results]
        measured_at = max(result.started_at or result.date for _, result in results)
        position, newest = max(results, key=lambda pair: pair[0])
        waiting, git, since = own[0].commits[max(position + 1, 0) :], own[0].git, now
        if waiting and git:
            since = max(measured_at, committed_at(git, waiting[0].hash))
        days_silent = (now - since) / _DAY
        yield MachineActivity(machine, measured_at, newest.commit, len(waiting), days_silent)
