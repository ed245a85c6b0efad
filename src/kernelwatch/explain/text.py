"""An explanation for a terminal. Long tables and diffs are cut short."""

import textwrap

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
    return "\n".join(map(_diff_line, part[:_DIFF_LINES])) + _more(len(part) - _DIFF_LINES, "lines")


def _diff_line(line: DiffLine) -> str:
    if line.sign == "@":
        return "  ..."
    return f"{line.sign} {line.text:{_INSTRUCTION_WIDTH}} {line.source[:_SOURCE_WIDTH]}".rstrip()


def _more(count: int, what: str) -> str:
    return f"\n({what} left out: {count}; --html has them all)" * (count > 0)
