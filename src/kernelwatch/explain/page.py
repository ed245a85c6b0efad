"""An explanation as one HTML page that needs no other file and runs no script."""

from html import escape
from importlib import resources

from kernelwatch.explain.document import DiffLine, Heading, Part, Table, parts, title
from kernelwatch.explain.kernels import Explanation

_CLASS_OF_SIGN = {" ": "kept", "-": "gone", "+": "new", "@": "gap"}


def as_html(found: Explanation) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = "\n".join(map(_html, parts(found)))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(found.case.name)}</title>
<link rel="icon" href="data:,">
<style>
{style}</style>
<h1>{escape(title(found))}</h1>
{body}
</html>
"""


def _html(part: Part) -> str:
    if isinstance(part, str):
        return f"<p>{escape(part)}</p>"
    if isinstance(part, Heading):
        return f"<h2>{escape(part.text)}</h2>"
    if isinstance(part, Table):
        rows = [_row(part.headers, "th", "heading")] + [
            _row(cells, "td", "differs" if is_marked else "same")
            for cells, is_marked in zip(part.rows, part.marked, strict=True)
        ]
        return _table(rows, "facts")
    return _table(list(map(_diff_row, part)), "diff")


def _diff_row(line: DiffLine) -> str:
    code = "..." if line.sign == "@" else f"{line.sign} {line.text}"
    kind = _CLASS_OF_SIGN[line.sign]
    return _row([code, line.source], "td", f"{kind} moved" if line.only_moved else kind)


def _row(cells: list[str] | tuple[str, ...], tag: str, kind: str) -> str:
    return f'<tr class="{kind}">{"".join(f"<{tag}>{escape(c)}</{tag}>" for c in cells)}</tr>'


def _table(rows: list[str], kind: str) -> str:
    return "\n".join([f'<div class="{kind}" tabindex="0"><table>', *rows, "</table></div>"])
