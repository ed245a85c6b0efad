"""Findings and comparisons in words, shared by the gate and `asv compare`."""

from kernelwatch.judge.findings import Finding
from kernelwatch.judge.pair import Comparison
from kernelwatch.model.units import format_change


def status_of(comparison: Comparison) -> str:
    is_time = comparison.series.benchmark.unit == "seconds"
    status = comparison.status
    word = status if is_time else {"slower": "worse", "faster": "better"}.get(status, status)
    return word + " (accepted)" * comparison.accepted + " (peer)" * comparison.series.case.is_peer


def change_of(comparison: Comparison) -> str:
    return format_change(comparison.verdict.change.ratio) if comparison.verdict else ""


def interval_of(comparison: Comparison) -> str:
    if comparison.verdict is None:
        return ""
    change = comparison.verdict.change
    return f"{format_change(change.low)} to {format_change(change.high)}"


def headline(finding: Finding) -> str:
    """Such as "slower +4.1%, the most of 8 cases; also host time"."""
    worst = finding.worst
    text = f"{status_of(worst)} {change_of(worst)}".strip()
    if worst.status == "undecided":
        text += f" ({interval_of(worst)})"
    if finding.case_count > 1:
        text += f", {'the most of' if worst.verdict else 'one of'} {finding.case_count} cases"
    if worst.verdict:
        others = {each.series.metric for each in finding.comparisons} - {worst.series.metric}
        if others:
            text += f"; also {', '.join(sorted(others)).replace('_', ' ')}"
    return text


def finding_as_text(finding: Finding) -> str:
    lines = [f"{finding.worst.series.name}: {headline(finding)}"]
    return "\n".join(lines + [f"    {cause}" for cause in finding.causes])
