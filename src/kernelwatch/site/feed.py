"""The Atom feed (RFC 4287) of what happens to confirmed regressions."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode
from xml.etree import ElementTree

from kernelwatch.history.change import Change, worst_first
from kernelwatch.model.grouping import grouped
from kernelwatch.model.units import counted
from kernelwatch.report.changes import size_of
from kernelwatch.report.timelines import Timeline
from kernelwatch.site.timelines import describe_commit, machine_key
from kernelwatch.store.history import Result

NAME = "feed.xml"
_MOST_ENTRIES, _CASES_LISTED = 100, 12
_TITLES = {"opened": "Regression", "fixed": "Fixed", "accepted": "Accepted", "noise": "Noise"}
# Readers know an entry by its id, so this must never change.
_NAMESPACE = uuid.UUID("6f0c2a52-5d0b-4b57-9a55-3c1f7be0d8a4")
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Event:
    kind: str
    machine: str
    commit: str
    time: float
    title: str
    text: str


def events_of(timeline: Timeline, causes: Callable[[Change], list[str]]) -> Iterator[Event]:
    """Yields that each culprit was confirmed, and then each way in which its cases were closed."""
    by_commit: defaultdict[str, list[Change]] = defaultdict(list)
    for regression in timeline.regressions:
        by_commit[regression.commit] += regression.changes if regression.confirmed else ()
    for commit, changes in by_commit.items():
        changes.sort(key=worst_first)
        subject = describe_commit(timeline, commit)["subject"]
        for kind, word in _TITLES.items():
            if not (own := [each for each in changes if kind in ("opened", each.state)]):
                continue
            cases = " and ".join(_tallies(own, changes))
            title = f"{word} on {timeline.history.machine}: {cases} at {commit[:8]} {subject}"
            times = [_time_of(each, kind) for each in own]
            time = min(times) if kind == "opened" else max(times)
            text = "\n".join(_lines(own, kind, causes))
            yield Event(kind, machine_key(timeline), commit, time, title.strip(), text)


def _word(change: Change) -> str:
    return {"failure": "failing", "output": "with other outputs"}.get(change.kind, "worse")


def _tallies(own: Sequence[Change], changes: Sequence[Change]) -> Iterator[str]:
    """Counts failures, outputs and slowdowns apart, each among all such changes of the commit."""
    for word, group in grouped(own, _word).items():
        some = len({each.series.case for each in group})
        every = len({each.series.case for each in changes if _word(each) == word})
        cases = f"{some} of {counted(every, 'case')}" if some < every else counted(every, "case")
        yield f"{cases} {word}" + (f" (worst: {size_of(group[0])})" if group[0].is_move else "")


def _time_of(change: Change, kind: str) -> float:
    """Goes by the results alone, so that publishing again changes nothing."""

    def measured(result: Result) -> float:
        return result.started_at or result.date

    opened = measured(change.after)
    if kind == "fixed" and change.fixed_at:
        return max(opened, measured(change.fixed_at))
    return opened if kind == "opened" else max(opened, change.decided_at or 0)


def _lines(
    changes: Sequence[Change], kind: str, causes: Callable[[Change], list[str]]
) -> Iterator[str]:
    for change in changes[:_CASES_LISTED]:
        fix = change.fixed_at if kind == "fixed" else None
        suffix = f", fixed at {fix.commit[:8]}" if fix else ""
        yield f"{size_of(change)} {change.series.long_name}{suffix}"
    if len(changes) > _CASES_LISTED:
        yield f"and {len(changes) - _CASES_LISTED} more"
    for group in grouped(changes, _word).values():
        if found := causes(group[0]):
            yield f"Cause: {'; '.join(found)}"
    if kind != "opened":
        yield from dict.fromkeys(f"Note: {each.note}" for each in changes if each.note)


def write_feed(folder: Path, project: str, events: Iterable[Event], address: str = "") -> None:
    """Without the site's `address`, links are relative to the feed."""
    base = f"{address.removesuffix('index.html').rstrip('/')}/" if address else ""
    order = list(_TITLES)
    newest = sorted(events, key=lambda e: (e.time, order.index(e.kind), e.commit), reverse=True)
    feed = ElementTree.Element("feed", xmlns="http://www.w3.org/2005/Atom")
    updated = newest[0].time if newest else 0
    _describe(feed, [project], f"Regressions in {project}", updated, f"{base}index.html")
    _add(feed, "link", rel="self", type="application/atom+xml", href=base + NAME)
    _add(_add(feed, "author"), "name", "kernelwatch")
    for event in newest[:_MOST_ENTRIES]:
        entry = _add(feed, "entry")
        query = urlencode({"commit": event.commit, "machine": event.machine}, errors="replace")
        identity = [project, event.machine, event.commit, event.kind]
        _describe(entry, identity, event.title, event.time, f"{base}index.html#regression?{query}")
        _add(entry, "category", term=event.kind)
        _add(entry, "content", event.text, type="text")
    ElementTree.indent(feed)
    ElementTree.ElementTree(feed).write(folder / NAME, "utf-8", xml_declaration=True)


def _describe(
    element: ElementTree.Element, identity: list[str], title: str, time: float, link: str
) -> None:
    moment = datetime.fromtimestamp(min(max(0, time), _LAST_TIME), UTC)
    _add(element, "id", uuid.uuid5(_NAMESPACE, json.dumps(identity)).urn)
    _add(element, "title", title)
    _add(element, "updated", f"{moment:%Y-%m-%dT%H:%M:%SZ}")
    _add(element, "link", rel="alternate", type="text/html", href=link)


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    child = ElementTree.SubElement(parent, tag, attributes)
    child.text = _NOT_XML.sub("\ufffd", text)
    return child
