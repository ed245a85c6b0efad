"""Tables for a terminal."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from kernelwatch.report.terminal import printable


def table(rows: Iterable[Sequence[str]], headers: Sequence[str], style: str = "simple") -> str:
    heads, *cells = (list(map(printable, row)) for row in (headers, *rows))
    return str(tabulate(cells, heads, tablefmt=style, disable_numparse=True))
