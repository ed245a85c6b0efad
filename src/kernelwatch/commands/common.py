"""What several subcommands do alike with their arguments and output."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.report.escaping import printable


def compiled(patterns: Iterable[str], place: str) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise UsageError(
            f"{place} {error.pattern!r} is not a regular expression: {error}"
        ) from error


def write_report(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)
