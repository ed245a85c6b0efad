"""The texts of the issues. Users' text appears only as code, in which GitHub links nothing."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from kernelwatch.ci.alerts.culprits import Culprit, Occurrence
from kernelwatch.ci.alerts.edits import Content, Marker, tag
from kernelwatch.ci.alerts.silence import DAYS_UNTIL_SILENT, MachineActivity
from kernelwatch.gate.report import table_row
from kernelwatch.history.explanations import explain
from kernelwatch.model.grouping import grouped
from kernelwatch.model.units import counted
from kernelwatch.report.changes import levels_of, size_of
from kernelwatch.report.terminal import markdown, printable, shell_word

# With these, and lines of limited length, a text stays below GitHub's 65,536 characters.
_MOST_ROWS, _MOST_LINES, _MOST_TAGS, _MOST_LISTED = 25, 6, 100, 150
_LONGEST_NAME, _LONGEST_COMMAND = 100, 1000
_REST_TITLE = "More open performance regressions"
_TITLES = {
    "regression": re.compile(r"Performance regression at ([0-9a-f]{8})\b"),
    "silence": re.compile(r"No results from (\S+) since "),
}


def about_culprit(culprit: Culprit, site: str | None) -> Content:
    lead, shown, is_open = culprit.lead, culprit.shown, culprit.state == "open"
    marker = Marker(
        "regression",
        lead.commit,
        lead.since,
        tuple(sorted({tag(each.benchmark) for each in shown}))[:_MOST_TAGS],
        tuple(sorted({machine_tag(s.timeline.history.machine) for s in shown}))[:_MOST_TAGS],
        "open" if is_open else "closed",
    )
    states = dict.fromkeys(map(_state, shown))
    parts = [
        "" if is_open else f"**Closed: {', '.join(list(states)[:_MOST_LINES])}.**",
        _blame(lead),
        _table(shown),
        *_causes(shown),
        *(f"Note: {_code(note)}" for note in _few(each.change.note for each in shown)),
        site and f"[See it on the site]({_address(site, lead.change.commit)}).",
        *(_commands([each for each in shown if each.is_alarming], lead) if is_open else ()),
    ]
    title = f"Performance regression at {lead.commit[:8]}: {_headline(shown)}"
    is_fixed = any(each.change.state == "fixed" for each in shown)
    return Content(marker, title, "\n\n".join(filter(None, parts)), is_fixed)


def about_the_rest(culprits: Sequence[Culprit], horizon: str) -> Content:
    lines = [f"- {each.lead.commit} {_code(_headline(each.shown))}" for each in culprits]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"- and {len(lines) - _MOST_LISTED} more"]
    text = (
        "These commits have open regressions too. Too many were found at once to open an issue for "
        "each. `kernelwatch changes --open` shows their cases, and `kernelwatch triage COMMIT "
        "accept` takes one off this list.\n\n" + "\n".join(lines)
    )
    if not culprits:
        text = "**Closed: none of the regressions that were listed here is still open.**"
    marker = Marker("rest", horizon, state="open" if culprits else "closed")
    return Content(marker, _REST_TITLE, text, is_completed=True)


def about_silence(activity: MachineActivity) -> Content:
    day = time.strftime("%Y-%m-%d", time.gmtime(activity.measured_at))
    text = (
        f"The machine {_code(activity.machine)} has stored no result since {day}, although a "
        f"commit has been waiting for more than {DAYS_UNTIL_SILENT} days. The newest that it "
        f"measured is {activity.newest}, and the branch has {counted(activity.waiting, 'commit')} "
        "after that. A regression in those goes unnoticed.\n\n"
        "Check that the runner is online, read the log of its last job, and run "
        "`kernelwatch doctor --strict` on it. This issue closes when the machine stores a result. "
        "If the machine has been retired, close the issue yourself, and it will stay closed."
    )
    marker = Marker("silence", machines=(machine_tag(activity.machine),))
    return Content(marker, f"No results from {_plain(activity.machine)} since {day}", text)


def closed(marker: Marker, why: str, is_completed: bool = False) -> Content:
    """Closes an issue whose subject is gone. GitHub keeps its earlier text among the edits."""
    state = marker.state if marker.state == "duplicate" else "closed"
    return Content(replace(marker, state=state), None, f"**Closed: {why}.**", is_completed)


def marker_from_title(title: str) -> Marker | None:
    """Recovers what it can of an issue whose text a person has replaced."""
    if found := _TITLES["regression"].match(title):
        return Marker("regression", found[1], title=tag(title))
    if found := _TITLES["silence"].match(title):
        return Marker("silence", machines=(tag(found[1]),), title=tag(title))
    return Marker("rest", title=tag(title)) if title == _REST_TITLE else None


def machine_tag(machine: str) -> str:
    return tag(_plain(machine))


def _headline(shown: Sequence[Occurrence]) -> str:
    others = len({each.change.series.case for each in shown}) - 1
    worst = shown[0].change
    more = f" and {counted(others, 'more case')}" if others else ""
    return f"{_plain(worst.series.benchmark.name)} {size_of(worst)}{more}"


def _blame(lead: Occurrence) -> str:
    commit = lead.timeline.commit(lead.commit)
    named = f"{lead.commit} {_code(commit.subject)}" if commit else lead.commit
    if lead.change.kind == "drift":
        return f"These cases have drifted since {lead.since}. That became clear at {named}."
    if others := lead.timeline.commits_between(lead.since, lead.commit):
        before = f"one of the {others} commits" if others > 1 else "the commit"
        return f"These cases got worse at {named}, or at {before} before it."
    return f"These cases got worse at {named}."


def _table(shown: Sequence[Occurrence]) -> str:
    rows = [["Change", "Before", "After", "Case", "Machine", "State"], ["---"] * 6]
    for each in shown[:_MOST_ROWS]:
        change, history = each.change, each.timeline.history
        place = f"{history.machine}, {history.environment}"[:_LONGEST_NAME]
        levels = (level and _code(level[:_LONGEST_NAME]) for level in levels_of(change))
        names = map(_code, (change.series.long_name, place))
        rows.append([size_of(change), *levels, *names, _state(each)])
    more = len(shown) - _MOST_ROWS
    ending = f"\n\nAnd {more} more, which `kernelwatch changes` lists." if more > 0 else ""
    return "\n".join(map(table_row, rows)) + ending


def _state(occurrence: Occurrence) -> str:
    change = occurrence.change
    if change.state == "fixed" and change.fixed_at:
        return f"fixed at {change.fixed_at.commit}"
    return "quarantined" if change.state == "open" and change.quarantined else str(change.state)


def _causes(shown: Sequence[Occurrence]) -> Iterator[str]:
    """Explains only each benchmark's worst case, since reading evidence is slow."""
    leads = [own[0] for own in grouped(shown, lambda each: each.benchmark).values()][:_MOST_LINES]
    lines = [
        f"- {_code(each.change.series.name)}: {_code('; '.join(causes))}"
        for each in leads
        if (causes := explain(each.change, each.timeline.history))
    ]
    if lines:
        yield "What the evidence shows:\n\n" + "\n".join(lines)


def _commands(alarming: Sequence[Occurrence], lead: Occurrence) -> Iterator[str]:
    worst = min(alarming, key=lambda each: each.position != lead.position)
    ends = f"{worst.since[:12]} {worst.commit[:12]}"
    case = shell_word(worst.change.series.case.name)
    case = case if len(case) < _LONGEST_COMMAND and case.isprintable() else _plain(worst.benchmark)
    is_wide = worst.timeline.commits_between(worst.since, worst.commit) > 0
    verbs = ["bisect", "explain"] if is_wide and worst.change.kind != "drift" else ["explain"]
    yield "To look into it, on a machine with this GPU:"
    yield _block([f"kernelwatch {verb} {ends} --bench {case}" for verb in verbs])

    def accepting(each: Occurrence) -> str:
        # A machine with fewer results may blame a later commit, where others can have regressed.
        only = "" if each.position == lead.position else f" --bench {_plain(each.benchmark)}"
        return f"kernelwatch triage {each.commit[:12]} accept{only} --note 'Why'"

    decisions = _few(map(accepting, alarming))
    yield (
        "This issue closes by itself once the cases are back as they were. If the change is "
        "intended, run the workflow **Kernelwatch triage**, or these commands. With `noise` in "
        "place of `accept`, they dismiss a false alarm."
    )
    yield _block(["kernelwatch results fetch", *decisions, "kernelwatch results store"])


def _few(texts: Iterator[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))[:_MOST_LINES]


def _block(commands: Sequence[str]) -> str:
    return "\n".join(["```sh", *map(printable, commands), "```"])


def _code(text: str) -> str:
    return markdown(text if text.strip() else "(empty)", code=True)


def _plain(name: str) -> str:
    """Makes a name safe in a title, which has no quoting. GitHub links "GH-1" as it does "#1"."""
    return re.sub(r"[^\w.-]|(?<=gh)-(?=\d)", ".", name[:_LONGEST_NAME], flags=re.IGNORECASE)


def _address(site: str, commit: str) -> str:
    page = site if site.endswith((".html", "/")) else f"{site}/"
    return f"{quote(page, safe=':/%')}#regression?commit={commit}"
