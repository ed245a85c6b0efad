"""The one way that text reaches a terminal, a CI log or Markdown, where it must stay text."""

import codecs
import io
import json
import re
import shlex
import sys
from typing import Any, TextIO

# GitHub Actions obeys "::" at the start of a line, even an indented one, and "##[" anywhere.
_WORKFLOW_COMMAND = re.compile(r"^(\s*)(?=::)|(##)(?=\[)")
_STAND_INS = {"μ": "u", "±": "+-", "·": "-"}
_MOST_MARKDOWN_CHARACTERS = 500


def printable(line: str) -> str:
    if not line.isprintable():
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    return _WORKFLOW_COMMAND.sub(r"\1\2\\", line)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().split("\n")))


def shell_word(text: str) -> str:
    """Cases' names hold single quotes, which read better between double ones."""
    is_plain = "'" in text and not re.search(r'["$`\\!]', text)
    return f'"{text}"' if is_plain else shlex.quote(text)


def show(text: str = "", file: TextIO | None = None) -> None:
    print(printable_lines(text), file=file, flush=True)


def show_json(data: Any) -> None:
    show(json.dumps(data, indent=2, allow_nan=False).replace("##[", "##\\u005b"))


def warn(message: str) -> None:
    show(f"warning: {printable(message)}", sys.stderr)


def tolerate_encoding() -> None:
    """Makes a narrow encoding, such as Latin-1, cost a character and not the verdict."""
    codecs.register_error("kernelwatch", _stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="kernelwatch")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    return _STAND_INS.get(character, ascii(character)[1:-1]), error.start + 1


def markdown(text: str, *, code: bool = False) -> str:
    """Escapes the text, and makes it one line of limited length."""
    line = printable(" ".join(text.split())[:_MOST_MARKDOWN_CHARACTERS])
    if code:
        return "`" + line.replace("`", "'") + "`"
    return re.sub(r"([\\`*_\[\]<>|@#&])", r"\\\1", line)
