"""What several subcommands do alike with their output."""

import sys
from collections.abc import Iterable
from pathlib import Path

from kernelwatch.errors import UsageError
from kernelwatch.report.escaping import printable


def write_report(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)
