"""The gate's outcome for a terminal and for a pull request: the verdict, what changed, counts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kernelwatch.compare.findings import Finding, worst_first
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.workloads import Workload
from kernelwatch.model.units import counted, format_value
from kernelwatch.model.workload import TITLE
from kernelwatch.report import findings as words
from kernelwatch.report.table import table
from kernelwatch.report.terminal import markdown

# GitHub refuses a comment of more than 65,536 characters.
_COMMENT_CHARACTERS = 60_000
_FINDINGS_SHOWN, _NOTES_IN_COMMENT, _CASES_PER_FINDING = 10, 12, 8
_LEAST_SHARE = 0.1  # of a sum's change, for a case to be named
_HEADERS = ("Verdict", "Change", "99% interval", "Before", "After", "Case")


def as_text(outcome: Outcome, verbose: bool = False) -> str:
    found = outcome.findings if verbose else outcome.findings[:_FINDINGS_SHOWN]
    parts = [outcome.conclusion[1], *("\n".join(_finding_lines(each, outcome)) for each in found)]
    if more := len(outcome.findings) - len(found):
        parts.append(f"And {counted(more, 'more finding')}, which --verbose lists.")
    parts += ["\n    ".join(_workload_lines(each)) for each in outcome.workloads]
    parts.append("\n".join(outcome.notes))
    if verbose and (rows := list(map(_cells, _listed(outcome)))):
        parts.append(table(rows, _HEADERS))
    return "\n\n".join(filter(None, [*parts, _counts(outcome)]))


def as_markdown(outcome: Outcome) -> str:
    title, _, details = outcome.conclusion[1].partition(": ")
    lines = [f"### kernelwatch: {title}", "", f"{markdown(details)}.", ""]
    for finding in outcome.findings[:_FINDINGS_SHOWN]:
        name = markdown(finding.worst.series.name, code=True)
        lines.append(f"- {name}: **{markdown(words.headline(finding))}**")
        if finding.causes:
            lines.append(f"  - {markdown('; '.join(finding.causes), code=True)}")
        if command := outcome.how_to_explain(finding):
            lines.append(f"  - {markdown(command, code=True)}")
    if (more := len(outcome.findings) - _FINDINGS_SHOWN) > 0:
        lines.append(f"- and {counted(more, 'more finding')}")
    for first, *cases in map(_workload_lines, outcome.workloads):
        lines += ["", f"**{markdown(first)}**", *(f"- {markdown(c, code=True)}" for c in cases)]
    for paragraph in [*outcome.notes[:_NOTES_IN_COMMENT], _counts(outcome)]:
        lines += ["", markdown(paragraph)]

    if listed := _listed(outcome):
        lines += ["", "<details><summary>All cases, worst first</summary>", ""]
        lines += [table_row(_HEADERS), table_row(["---"] * len(_HEADERS))]
        room = _COMMENT_CHARACTERS - len("\n".join(lines).encode())
        for shown, comparison in enumerate(listed):
            *cells, name = _cells(comparison)
            row = table_row([*map(markdown, cells), markdown(name, code=True)])
            room -= len(row.encode()) + 1
            if room < 0:
                lines += ["", f"{len(listed) - shown} more rows did not fit."]
                break
            lines.append(row)
        lines += ["", "</details>"]
    return "\n".join(lines).strip() + "\n"


def _finding_lines(finding: Finding, outcome: Outcome) -> Iterator[str]:
    yield words.finding_as_text(finding)
    shown = [c for c in finding.comparisons if c.verdict or c.series.metric == "value"]
    if finding.worst.verdict or len(shown) > 1:
        rows = [
            [words.change_of(c), " -> ".join(values_of(c)), c.series.name]
            for c in shown[:_CASES_PER_FINDING]
        ]
        yield from (f"      {line}" for line in table(rows, (), "plain").split("\n"))
    if len(shown) > _CASES_PER_FINDING:
        yield f"      and {len(shown) - _CASES_PER_FINDING} more"
    if command := outcome.how_to_explain(finding):
        yield f"    {command}"


def _workload_lines(workload: Workload) -> Iterator[str]:
    """Names the cases that account for a change, unless the change may be none."""
    name = workload.series.name
    if not ((comparison := workload.comparison) and (verdict := comparison.verdict)):
        yield f"{TITLE} is not known, since {workload.why_not} ({name})"
        return
    change = f"{words.change_of(comparison)} ({words.interval_of(comparison)})"
    yield f"{TITLE}: {change}, {' -> '.join(values_of(comparison))} ({name})"
    total = verdict.change.ratio - 1
    if verdict.is_large or not verdict.change.low <= 1 <= verdict.change.high:
        for case, share in workload.shares[:_CASES_PER_FINDING]:
            if abs(share) >= _LEAST_SHARE * abs(total):
                yield f"{share:+.1%} from {case}"


def _listed(outcome: Outcome) -> list[Comparison]:
    """Each case once, plus its other metrics where they changed or block the verdict."""
    listed = [
        each
        for each in outcome.comparisons
        if (each.series.metric == "value" and each.status != "skipped")
        or (each.status in ("slower", "faster") and not each.series.case.is_peer)
        or each.blocks
    ]
    return sorted(worst_first(listed), key=lambda each: each.series.case.is_peer)


def values_of(comparison: Comparison) -> list[str]:
    unit = comparison.series.benchmark.unit
    return [format_value(point.value, unit) for point in (comparison.before, comparison.after)]


def _cells(comparison: Comparison) -> list[str]:
    verdict = (each(comparison) for each in (words.status_of, words.change_of, words.interval_of))
    return [*verdict, *values_of(comparison), comparison.series.name]


def _counts(outcome: Outcome) -> str:
    if outcome.system is None or outcome.is_identical:
        return ""
    worst_of_case: dict[object, str] = {}
    for each in worst_first(outcome.comparisons):
        is_telling = each.series.metric == "value" or outcome.is_notable(each)
        if is_telling and not each.series.case.is_peer:
            worst_of_case.setdefault(each.series.case, each.status)
    counts = Counter(worst_of_case.values()) + Counter({"not yet measured": outcome.unmeasured})
    head = outcome.head[:8] if outcome.head else "the working tree"
    return (
        f"{outcome.base[:8]} -> {head} on {outcome.system.gpu or outcome.system.cpu}, "
        f"{counted(outcome.rounds, 'round')} in {outcome.seconds:.0f} s. Cases: "
        + ", ".join(f"{count} {status}" for status, count in counts.items())
    )


def table_row(cells: Sequence[str]) -> str:
    """In Markdown, a bar ends a cell even within code."""
    escaped = (cell.replace("|", "\\|") if cell.startswith("`") else cell for cell in cells)
    return f"| {' | '.join(escaped)} |"
