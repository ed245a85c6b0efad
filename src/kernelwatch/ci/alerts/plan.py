"""Decides which issue belongs to which regression or machine, and what each is to say now."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelwatch.ci.alerts import texts
from kernelwatch.ci.alerts.culprits import CommitRange, Culprit, find_culprits
from kernelwatch.ci.alerts.edits import Edit, Marker, Posted, edit_for, read_marker, tag
from kernelwatch.ci.alerts.silence import machine_activities
from kernelwatch.ci.github.client import Issue
from kernelwatch.model.grouping import grouped
from kernelwatch.report.timelines import Timeline

MOST_NEW_ISSUES = 10
_MOST_LOOKED_UP = 30


class IssuePlan:
    def __init__(self, timelines: Sequence[Timeline], site: str | None, now: float) -> None:
        """The timelines follow one branch."""
        self._timelines, self._site = timelines, site
        self._culprits = find_culprits(timelines)
        self._activities = list(machine_activities(timelines, now))
        # By the start of each hash, which is all that a title has.
        self._positions = {c[:8]: at for t in timelines for c, at in t.places.items()}

    def edits(self, issues: Sequence[Issue], first_title: Callable[[Issue], str]) -> list[Edit]:
        markers = {e: read_marker(e.body) or texts.marker_from_title(e.title) for e in issues}
        edits = self._for(markers)
        unknown = [issue for issue, marker in markers.items() if marker is None]
        if unknown and any(edit.issue is None for edit in edits):
            # Both the title and the text may have been replaced. Finding out costs a request.
            for issue in unknown[-_MOST_LOOKED_UP:]:
                markers[issue] = texts.marker_from_title(first_title(issue))
            return self._for(markers)
        return edits

    def _for(self, markers: dict[Issue, Marker | None]) -> list[Edit]:
        topics = defaultdict(list)
        # Of several about one thing, the first goes on.
        for issue in sorted(markers, key=lambda each: (not each.is_open, each.number)):
            if (marker := markers[issue]) and marker.state != "duplicate":
                topics[marker.topic].append(Posted(issue, marker))
        regressions = self._regressions(topics["regression"], topics["rest"])
        return [edit for edit in (*regressions, *self._silences(topics["silence"])) if edit]

    def _regressions(self, posted: list[Posted], rest: list[Posted]) -> Iterator[Edit | None]:
        issues = grouped(posted, lambda each: self._culprit_of(each.marker))
        due = [each for each in self._culprits if each.state == "open" and each not in issues]
        yield from self._new(due, rest)
        for culprit, own in issues.items():
            if culprit is None:
                why = "with the results that have come in since, the history no longer shows this"
                yield from (_closing(each, why) for each in own if self._has_vanished(each.marker))
                continue
            has_just_closed = culprit.state == "closed" and own[0].marker.state == "open"
            if culprit.state == "open" or has_just_closed:
                yield edit_for(texts.about_culprit(culprit, self._site), own[0])
            yield from _duplicates(own)

    def _new(self, due: list[Culprit], rest: list[Posted]) -> Iterator[Edit | None]:
        """The newest get issues. One issue lists the others, and all later found that old."""
        horizon = rest[0].marker.commit if rest else ""
        last = self._positions.get(horizon[:8])
        recent = [each for each in due if last is None or each.lead.position > last]
        opened, overflow = recent[:MOST_NEW_ISSUES], recent[MOST_NEW_ISSUES:]
        listed = [each for each in due if each not in opened]
        if listed or rest:
            content = texts.about_the_rest(listed, overflow[0].lead.commit if overflow else horizon)
            yield edit_for(content, rest[0] if rest else None, is_news=bool(overflow))
            yield from _duplicates(rest)
        yield from (edit_for(texts.about_culprit(each, self._site)) for each in reversed(opened))

    def _culprit_of(self, marker: Marker) -> Culprit | None:
        """A bisection or more results may have moved the blame since the issue was written."""
        if (end := self._positions.get(marker.commit[:8])) is None:
            return None
        span = CommitRange(self._positions.get(marker.since[:8], end - 1), end)

        def is_alike(culprit: Culprit) -> bool:
            return any(
                each.widest_range.touches(span)
                and (not marker.benchmarks or tag(each.benchmark) in marker.benchmarks)
                for each in culprit.occurrences
            )

        def distance(culprit: Culprit) -> tuple[bool, bool, bool]:
            lead = culprit.lead
            return lead.position != end, not lead.suspects.overlaps(span), culprit.state != "open"

        exact = [each for each in self._culprits if each.lead.position == end]
        return min([*filter(is_alike, self._culprits)] or exact, key=distance, default=None)

    def _has_vanished(self, marker: Marker) -> bool:
        """Results that are missing here, or lag behind, say nothing against a regression."""
        position = self._positions.get(marker.commit[:8])
        reached = {
            texts.machine_tag(timeline.history.machine)
            for timeline in self._timelines
            if position is not None and max(timeline.positions.values()) >= position
        }
        return marker.state == "open" and bool(reached) and reached >= set(marker.machines)

    def _silences(self, posted: list[Posted]) -> Iterator[Edit | None]:
        for activity in self._activities:
            machine = texts.machine_tag(activity.machine)
            own = [each for each in posted if each.marker.machines == (machine,)]
            if activity.is_silent and (own or not activity.is_retired):
                yield edit_for(texts.about_silence(activity), own[0] if own else None)
            elif own and own[0].marker.state == "open":
                yield _closing(own[0], "the machine is storing results again", is_completed=True)
            yield from _duplicates(own)


def _closing(posted: Posted, why: str, is_completed: bool = False) -> Edit | None:
    return edit_for(texts.closed(posted.marker, why, is_completed), posted)


def _duplicates(posted: Sequence[Posted]) -> Iterator[Edit | None]:
    """Closes all but the first. Two runs at once, or two regressions of one culprit, make them."""
    for each in posted[1:]:
        why = f"it is the same as #{posted[0].issue.number}"
        yield edit_for(texts.closed(replace(each.marker, state="duplicate"), why), each)
