"""One pull request comment from the reports of several GPUs."""

import re
from collections.abc import Mapping

MARKER = "<!-- kernelwatch gate -->"
# GitHub refuses more than 65,536 characters. Counted in bytes, that holds however it counts.
MOST_BYTES = 65_000
_MOST_REPORTS = 50
_CUT = "The rest did not fit; the job summary has it."


def comment_body(reports: Mapping[str, str], commit: str, run_url: str, failed: bool) -> str:
    """`reports` maps a GPU's label to the gate's markdown, which is empty if it crashed."""
    head = f"{MARKER}\n[The gate's run]({run_url}) for {commit}{' **failed**' if failed else ''}."
    if not reports:
        return f"{head} It left no report.\n"
    shown = sorted(reports)[:_MOST_REPORTS]
    sections = {
        label: f"## `{re.sub(r'[^A-Za-z0-9._-]', '-', label)[:60]}`\n\n"
        + (reports[label].strip() or "The gate left no report.")
        for label in shown
    }
    room = MOST_BYTES - len(head.encode())
    # Shortest first, so that the long ones share what the short ones leave.
    for done, label in enumerate(sorted(shown, key=lambda label: len(sections[label].encode()))):
        sections[label] = _cut(sections[label], room // (len(shown) - done) - len("\n\n"))
        room -= len(sections[label].encode()) + len("\n\n")
    return "\n\n".join([head, *sections.values()])


def _cut(text: str, most_bytes: int) -> str:
    if len(text.encode()) <= most_bytes:
        return text
    closing = "\n\n</details>"
    room = most_bytes - len(f"{closing}\n\n{_CUT}")
    kept = text.encode()[:room].decode(errors="ignore").rpartition("\n")[0]
    if kept.count("<details") > kept.count("</details>"):
        kept += closing
    return f"{kept}\n\n{_CUT}"
