"""The regressions of all machines, gathered by the commit that is to blame."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelwatch.history.change import Change, worst_first
from kernelwatch.report.timelines import Timeline


class CommitRange(NamedTuple):
    """The commits after one position on the branch, up to and including another."""

    start: int
    end: int

    def overlaps(self, other: "CommitRange") -> bool:
        return self.start < other.end and other.start < self.end

    def touches(self, other: "CommitRange") -> bool:
        return self.start <= other.end and other.start <= self.end


@dataclass(frozen=True)
class Occurrence:
    """One series' regression on one machine."""

    timeline: Timeline
    change: Change

    @property
    def benchmark(self) -> str:
        return self.change.series.case.benchmark.name

    @property
    def is_alarming(self) -> bool:
        return self.change.state == "open" and self.change.confirmed and not self.change.quarantined

    @property
    def commit(self) -> str:
        return self.timeline.current_hash(self.change.commit)

    @property
    def since(self) -> str:
        return self.timeline.current_hash(self.change.since)

    @property
    def position(self) -> int:
        return self.timeline.places[self.change.commit]

    @property
    def suspects(self) -> CommitRange:
        if self.change.kind == "drift":
            return self.widest_range
        return CommitRange(self.timeline.places[self.change.since], self.position)

    @property
    def widest_range(self) -> CommitRange:
        """Covers where it may have been blamed before, or may be once there are more results."""
        return CommitRange(*(self.timeline.places[result.commit] for result in self.change.span))


@dataclass(frozen=True, eq=False)
class Culprit:
    occurrences: list[Occurrence]  # the one that names the commit best comes first

    @property
    def lead(self) -> Occurrence:
        return self.occurrences[0]

    @property
    def state(self) -> Literal["open", "suspected", "closed"]:
        if any(each.is_alarming for each in self.occurrences):
            return "open"
        settled = [s for s in self.occurrences if s.change.state != "open" or s.change.quarantined]
        return "closed" if settled else "suspected"

    @property
    def shown(self) -> list[Occurrence]:
        """Puts those that call for the issue first, and then the worst."""
        sure = [s for s in self.occurrences if s.change.confirmed or s.change.state != "open"]
        chosen = sure or self.occurrences
        return sorted(chosen, key=lambda s: (not s.is_alarming, worst_first(s.change)))

    def may_explain(self, other: Occurrence) -> bool:
        """Tells whether a regression that is known less exactly, or elsewhere, looks like this."""
        is_drift = other.change.kind == "drift"
        return self.lead.suspects.overlaps(other.suspects) and any(
            each.benchmark == other.benchmark and (each.change.kind == "drift") == is_drift
            for each in self.occurrences
        )


def find_culprits(timelines: Iterable[Timeline]) -> list[Culprit]:
    """Returns the newest culprit first. The timelines must follow one branch."""
    occurrences = [Occurrence(t, change) for t in timelines for change in t.changes if change.state]
    by_position: dict[int, Culprit] = {}
    for each in sorted(occurrences, key=lambda s: (s.suspects.end - s.suspects.start, s.position)):
        is_exact = each.suspects.end - each.suspects.start == 1
        # A mere suspicion must not move the blame for what is certain.
        others = [] if is_exact else [c for c in by_position.values() if c.state != "suspected"]
        alike = [other.lead.position for other in others if other.may_explain(each)]
        position = each.position if each.position in alike or not alike else alike[0]
        by_position.setdefault(position, Culprit([])).occurrences.append(each)
    return [by_position[position] for position in sorted(by_position, reverse=True)]
