"""Our part of an issue's text, and the smallest edit that brings it up to date.

A hidden line says what the issue is about. That is all the memory that `alert` has.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from kernelwatch.ci.github.client import GitHub, Issue

_START, _END = "<!-- kernelwatch alert ", "<!-- end of kernelwatch alert -->"
# Users' text never starts a line. GitHub's editor ends lines with a carriage return.
_MARKER = re.compile(rf"^{_START}(\{{.*\}}) -->\r?$", re.MULTILINE)
_SECTION = re.compile(rf"^{_START}.*$(?:(?s:.*?)^{_END})?", re.MULTILINE)
LABEL = "kernelwatch"
_PAST = {"open": "Opened", "update": "Updated", "close": "Closed", "reopen": "Reopened"}


@dataclass(frozen=True)
class Marker:
    """Names are kept as their tags, so that no user's text can end the hidden line."""

    topic: Literal["regression", "silence", "rest"]
    commit: str = ""
    since: str = ""
    benchmarks: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()
    # As we last left it. Where the issue differs from that, a person has decided.
    state: Literal["open", "closed", "duplicate"] = "open"
    title: str = ""
    text: str = ""


@dataclass(frozen=True)
class Content:
    marker: Marker
    title: str | None  # None leaves it as it is
    text: str
    is_completed: bool = False  # rather than not planned, once it is closed

    @property
    def stamped(self) -> Marker:
        title = tag(self.title) if self.title else self.marker.title
        return replace(self.marker, title=title, text=tag(self.text))

    def within(self, body: str = "") -> str:
        """What people have written around our part stays."""
        marker = msgspec.json.encode(self.stamped).decode()
        section = f"{_START}{marker} -->\n\n{self.text}\n\n{_END}"
        body, count = _SECTION.subn(lambda _: section, body, count=1)
        return body if count else f"{section}\n\n{body}".strip()


def read_marker(body: str) -> Marker | None:
    found = _MARKER.search(body)
    try:
        return msgspec.json.decode(found[1], type=Marker) if found else None
    except msgspec.DecodeError:
        return None


def tag(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


@dataclass(frozen=True)
class Posted:
    issue: Issue
    marker: Marker


@dataclass(frozen=True)
class Edit:
    verb: str
    issue: Issue | None
    fields: dict[str, object]
    text: str  # our part of the body

    @property
    def intent(self) -> str:
        what = f"{self.issue.url} " if self.issue else ""
        title = self.fields.get("title") or (self.issue and self.issue.title)
        return f"Would {self.verb} {what}{title}"

    def make(self, github: GitHub) -> str:
        if self.issue:
            issue = github.edit_issue(self.issue, **self.fields)
        else:
            issue = github.open_issue(**self.fields)
        return f"{_PAST[self.verb]} {issue.url} {issue.title}"


def edit_for(content: Content, posted: Posted | None = None, is_news: bool = False) -> Edit | None:
    """People's edits stand. Only news, or a new state of ours, undoes a close or a reopen."""
    if posted is None:
        new = {"title": content.title, "body": content.within(), "labels": [LABEL]}
        return Edit("open", None, dict(new), content.text)
    issue, was, now = posted.issue, posted.marker, content.stamped
    if was == now:
        return None
    fields: dict[str, object] = {"body": content.within(issue.body)}
    if content.title and tag(issue.title) == was.title != now.title:
        fields["title"] = content.title
    verb, is_open = "update", now.state == "open"
    if (was.state != now.state or is_news) and issue.is_open != is_open:
        verb, reason = "close", "completed" if content.is_completed else "not_planned"
        if is_open:
            verb, reason = "reopen", "reopened"
        fields |= {"state": "open" if is_open else "closed", "state_reason": reason}
    return Edit(verb, issue, fields, content.text)
