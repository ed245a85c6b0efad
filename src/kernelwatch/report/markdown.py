"""The one way that users' text gets into Markdown, where it must stay text."""

import re

from kernelwatch.report.terminal import printable

_MOST_CHARACTERS = 500


def markdown(text: str, *, code: bool = False) -> str:
    """Escapes the text, and makes it one line of limited length."""
    line = printable(" ".join(text.split())[:_MOST_CHARACTERS])
    if code:
        return "`" + line.replace("`", "'") + "`"
    return re.sub(r"([\\`*_\[\]<>|@#&])", r"\\\1", line)
