"""Works out the smallest edit that brings an issue up to date."""

from dataclasses import dataclass

from kernelwatch.ci.alerts.marker import Content, Marker, tag
from kernelwatch.ci.github.client import GitHub, Issue

LABEL = "kernelwatch"
_PAST = {"open": "Opened", "update": "Updated", "close": "Closed", "reopen": "Reopened"}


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
        """Makes the edit, and returns a line that says so."""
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
