"""Our part of an issue's text. It starts with a hidden line that says what the issue is about.

The issues are the only memory that `alert` has, so any clone and any runner can go on from there.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

_START, _END = "<!-- kernelwatch alert ", "<!-- end of kernelwatch alert -->"
# Users' text never starts a line. GitHub's editor ends lines with a carriage return.
_MARKER = re.compile(rf"^{_START}(\{{.*\}}) -->\r?$", re.MULTILINE)
_SECTION = re.compile(rf"^{_START}.*$(?:(?s:.*?)^{_END})?", re.MULTILINE)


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
    """The title and text that an issue is to have."""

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
