"""Findings and comparisons in words, shared by the gate and `asv compare`."""

from collections.abc import Iterable

from kernelwatch.compare.digests import output_differences, passes_check
from kernelwatch.compare.findings import Finding
from kernelwatch.compare.pair import Comparison
from kernelwatch.model.case import Benchmark
from kernelwatch.model.record import Record
from kernelwatch.model.units import counted, format_change, listed

_UNBOUNDED = 1e300


def status_of(comparison: Comparison) -> str:
    is_time = comparison.series.benchmark.unit == "seconds"
    status = comparison.status
    word = status if is_time else {"slower": "worse", "faster": "better"}.get(status, status)
    remark = "peer" if comparison.series.case.is_peer else comparison.excuse
    return word + (f" ({remark})" if remark else "")


def change_of(comparison: Comparison) -> str:
    return format_change(comparison.verdict.change.ratio) if comparison.verdict else ""


def interval_of(comparison: Comparison) -> str:
    if comparison.verdict is None:
        return ""
    change = comparison.verdict.change
    if change.low <= 0 and change.high > _UNBOUNDED:
        return "one process each"
    return f"{format_change(change.low)} to {format_change(change.high)}"


def headline(finding: Finding) -> str:
    """Returns a line such as "slower +4.1%, the most of 8 cases; also host time"."""
    worst = finding.worst
    is_change = worst.verdict is not None and worst.status != "flaky"
    text = f"{status_of(worst)} {change_of(worst)}" if is_change else status_of(worst)
    if worst.status == "undecided":
        text += f" ({interval_of(worst)})"
    if finding.case_count > 1:
        text += f", {'the most of' if is_change else 'one of'} {finding.case_count} cases"
    if worst.verdict:
        others = {each.series.metric for each in finding.comparisons} - {worst.series.metric}
        if others:
            text += f"; also {', '.join(sorted(others)).replace('_', ' ')}"
    return text


def finding_as_text(finding: Finding) -> str:
    lines = [f"{finding.worst.series.name}: {headline(finding)}"]
    return "\n".join(lines + [f"    {cause}" for cause in finding.causes])


def missing_signatures(records: Iterable[Record]) -> list[str]:
    reasons = {record.key: record.no_signature for record in records if record.no_signature}
    if not reasons:
        return []
    why = listed(dict.fromkeys(reasons.values()), most=2)
    return [f"The machine code of {counted(len(reasons), 'case')} is unknown: {why}."]


def allowed_outputs(comparisons: Iterable[Comparison]) -> list[str]:
    """Tells of the stored outputs that changed without being a regression."""
    notes = []
    for each in (c for c in comparisons if c.series.metric == "value" and c.status != "differs"):
        records = each.before.record, each.after.record
        if each.verdict and (found := output_differences(*records)):
            why = "it passes its check" if passes_check(*records) else "the sources are the same"
            notes.append(f"{each.series.name}: {found[0]}, but {why}.")
    return notes


def assumed_directions(comparisons: Iterable[Comparison]) -> list[str]:
    changed = (c.series for c in comparisons if c.status in ("slower", "faster"))
    benchmarks = dict.fromkeys(series.benchmark for series in changed if series.can_regress)
    return [
        f"{each.name}: {assumed_direction(each)}."
        for each in benchmarks
        if each.direction_is_assumed
    ]


def assumed_direction(benchmark: Benchmark) -> str:
    way = "higher" if benchmark.higher_is_better else "lower"
    return f"{way} is assumed to be better for {benchmark.unit!r}; `higher_is_better` settles it"
