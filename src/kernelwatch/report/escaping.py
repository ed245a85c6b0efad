"""Names, subjects and error messages are other people's text, and must stay text."""

import re


def printable(text: str) -> str:
    """For a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown_code(text: str, most_characters: int) -> str:
    return "`" + _one_line(text, most_characters).replace("`", "'") + "`"


def markdown_text(text: str, most_characters: int) -> str:
    return re.sub(r"([\\`*_\[\]<>|@#&])", r"\\\1", _one_line(text, most_characters))


def _one_line(text: str, most_characters: int) -> str:
    return " ".join(text.split())[:most_characters]
