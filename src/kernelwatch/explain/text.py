"""An explanation for a terminal. Long tables and diffs are cut short."""

import textwrap
from collections.abc import Iterator

from kernelwatch.explain.document import DiffLine, Heading, Part, Table, parts, title
from kernelwatch.explain.kernels import Explanation
from kernelwatch.report.table import table
from kernelwatch.report.terminal import printable

_WIDTH, _ROWS, _DIFF_LINES, _INSTRUCTION_WIDTH, _SOURCE_WIDTH = 100, 16, 60, 44, 80


def as_text(found: Explanation) -> str:
    return "\n\n".join([printable(title(found)), *map(_text, parts(found))])


def _text(part: Part) -> str:
    if isinstance(part, str):
        return textwrap.fill(part, _WIDTH, break_long_words=False, break_on_hyphens=False)
    if isinstance(part, Heading):
        return f"{part.text}\n{'=' * len(part.text)}"
    if isinstance(part, Table):
        by_interest = sorted(range(len(part.rows)), key=lambda index: not part.marked[index])
        shown = table([part.rows[index] for index in sorted(by_interest[:_ROWS])], part.headers)
        return shown + _more(len(part.rows) - _ROWS, part.others)
    lines = list(part if len(part) <= _DIFF_LINES else _around_real_changes(part))[:_DIFF_LINES]
    left_out = sum(line.sign != "@" for line in part) - sum(line.sign != "@" for line in lines)
    return "\n".join(map(_diff_line, lines)) + _more(left_out, "lines")


def _around_real_changes(lines: list[DiffLine]) -> Iterator[DiffLine]:
    """The compiler reorders much, which would bury the few instructions that are new or gone."""
    real = [at for at, line in enumerate(lines) if line.sign in "+-" and not line.only_moved]
    wanted = {at + step for at in real for step in (-1, 0, 1)} if real else range(len(lines))
    last = None
    for at, line in enumerate(lines):
        if at in wanted and line.sign != "@":
            if last not in (None, at - 1):
                yield DiffLine("@", "")
            last = at
            yield line


def _diff_line(line: DiffLine) -> str:
    if line.sign == "@":
        return "  ..."
    return f"{line.sign} {line.text:{_INSTRUCTION_WIDTH}} {line.source[:_SOURCE_WIDTH]}".rstrip()


def _more(count: int, what: str) -> str:
    return f"\n({what} left out: {count}; --html has them all)" if count > 0 else ""
