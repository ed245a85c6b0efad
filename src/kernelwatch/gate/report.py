"""The gate's outcome as a terminal table, a pull request comment and JSON."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kernelwatch.gate.outcome import Outcome
from kernelwatch.judge.findings import worst_first
from kernelwatch.judge.pair import Comparison
from kernelwatch.model.units import counted, format_value
from kernelwatch.report import findings as words
from kernelwatch.report.markdown import markdown
from kernelwatch.report.table import table

# GitHub refuses a comment of more than 65,536 characters.
_COMMENT_CHARACTERS = 60_000
_FINDINGS_IN_COMMENT = 20
_HEADERS = ("Verdict", "Change", "99% interval", "Before", "After", "Case")


def as_text(outcome: Outcome) -> str:
    parts = []
    if rows := [_cells(comparison) for comparison in _listed(outcome)]:
        parts.append(table(rows, _HEADERS))
    parts += [words.finding_as_text(finding) for finding in outcome.findings]
    return "\n\n".join([*parts, "\n".join(filter(None, (_tally(outcome), outcome.conclusion[1])))])


def as_markdown(outcome: Outcome) -> str:
    title, _, details = outcome.conclusion[1].partition(": ")
    lines = [
        f"### kernelwatch: {title}",
        "",
        f"{markdown(details)}.",
        "",
        markdown(_tally(outcome)),
        "",
    ]
    found = outcome.findings
    for finding in found[:_FINDINGS_IN_COMMENT]:
        lines.append(
            f"- {markdown(finding.worst.series.name, code=True)}: **{words.headline(finding)}**"
        )
        if finding.causes:
            lines.append(f"  - {markdown('; '.join(finding.causes), code=True)}")
    if len(found) > _FINDINGS_IN_COMMENT:
        lines.append(f"- and {len(found) - _FINDINGS_IN_COMMENT} more findings")

    if listed := _listed(outcome):
        lines += ["", "<details><summary>Cases, worst first</summary>", ""]
        lines += [_table_row(_HEADERS), _table_row(["---"] * len(_HEADERS))]
        room = _COMMENT_CHARACTERS - len("\n".join(lines).encode())
        for shown, comparison in enumerate(listed):
            *cells, name = _cells(comparison)
            row = _table_row([*map(markdown, cells), markdown(name, code=True).replace("|", "\\|")])
            room -= len(row.encode()) + 1
            if room < 0:
                lines += ["", f"{len(listed) - shown} more rows did not fit."]
                break
            lines.append(row)
        lines += ["", "</details>"]
    return "\n".join(lines).strip() + "\n"


def as_json(outcome: Outcome) -> str:
    exit_code, summary = outcome.conclusion
    cases = [c for c in worst_first(outcome.comparisons) if _is_informative(c)]
    position = {comparison.series: index for index, comparison in enumerate(cases)}
    findings = [
        {
            "verdict": finding.worst.status,
            "regression": finding.worst.is_regression,
            "causes": finding.causes,
            "cases": [position[c.series] for c in finding.comparisons if c.series in position],
        }
        for finding in outcome.findings
    ]
    document = {
        "format": 1,
        "exit_code": exit_code,
        "summary": summary,
        "base": outcome.base,
        "head": outcome.head,
        "system": outcome.system and vars(outcome.system),
        "rounds": outcome.rounds,
        "seconds": round(outcome.seconds, 1),
        "findings": findings,
        "cases": [_case_json(comparison) for comparison in cases],
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def _case_json(comparison: Comparison) -> dict[str, Any]:
    series, verdict = comparison.series, comparison.verdict
    before, after = _finite(comparison.before.value), _finite(comparison.after.value)
    records = {"before": comparison.before.record, "after": comparison.after.record}
    return {
        "benchmark": series.benchmark.name,
        "params": series.case.params,
        "unit": series.benchmark.unit,
        "peer": series.case.is_peer,
        "verdict": comparison.status,
        "accepted": comparison.accepted,
        "before": before,
        "after": after,
        "ratio": verdict and _finite(verdict.change.ratio),
        "interval": verdict and [_finite(verdict.change.low), _finite(verdict.change.high)],
        "threshold": verdict and verdict.threshold,
        # Once per case, on the method's own series.
        "evidence": {side: r and json.loads(r.to_json()) for side, r in records.items()}
        if series.metric == "value"
        else None,
    }


def _is_informative(comparison: Comparison) -> bool:
    """A derived series says something of its own only if it has a verdict."""
    return comparison.series.metric == "value" or comparison.verdict is not None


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


def _cells(comparison: Comparison) -> list[str]:
    values = [
        format_value(p.value, comparison.series.benchmark.unit)
        for p in (comparison.before, comparison.after)
    ]
    verdict = (
        words.status_of(comparison),
        words.change_of(comparison),
        words.interval_of(comparison),
    )
    return [*verdict, *values, comparison.series.name]


def _tally(outcome: Outcome) -> str:
    if outcome.system is None:
        return ""
    cases = [c for c in worst_first(outcome.comparisons) if c.series.metric == "value"]
    counts = Counter(each.status for each in cases if not each.series.case.is_peer)
    return (
        f"{outcome.base[:8]} -> {outcome.head[:8]} on {outcome.system.gpu or outcome.system.cpu}, "
        f"{counted(outcome.rounds, 'round')} in {outcome.seconds:.0f} s. Cases: "
        + ", ".join(f"{count} {status}" for status, count in counts.items())
    )


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
