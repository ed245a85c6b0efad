"""The gate's outcome as JSON, with every verdict and its evidence."""

import json
from typing import Any

from kernelwatch.compare.findings import worst_first
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.outcome import Outcome
from kernelwatch.model.units import finite


def as_json(outcome: Outcome, more: dict[str, Any] | None = None) -> str:
    exit_code, summary = outcome.conclusion
    cases = [c for c in worst_first(outcome.comparisons) if _is_informative(c)]
    position = {comparison.series: index for index, comparison in enumerate(cases)}
    findings = [
        {
            "verdict": finding.worst.status,
            "regression": finding.worst.is_regression,
            "causes": finding.causes,
            "explain": outcome.how_to_explain(finding),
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
        "notes": outcome.notes,
        "findings": findings,
        "cases": [_case_json(comparison) for comparison in cases],
    }
    if outcome.workloads:
        document["workloads"] = [
            {"benchmark": each.series.name, "reason": each.why_not, "shares": dict(each.shares)}
            | (_case_json(each.comparison) if each.comparison else {})
            for each in outcome.workloads
        ]
    return json.dumps(document | (more or {}), indent=1, allow_nan=False) + "\n"


def _case_json(comparison: Comparison) -> dict[str, Any]:
    series, verdict = comparison.series, comparison.verdict
    before, after = finite(comparison.before.value), finite(comparison.after.value)
    records = {"before": comparison.before.record, "after": comparison.after.record}
    return {
        "benchmark": series.benchmark.name,
        "params": series.case.params,
        "unit": series.benchmark.unit,
        "peer": series.case.is_peer,
        "verdict": comparison.status,
        "differences": comparison.differences,
        "accepted": comparison.accepted,
        "quarantined": comparison.quarantined,
        "own_suites": comparison.own_suites,
        "before": before,
        "after": after,
        "ratio": verdict and finite(verdict.change.ratio),
        "interval": verdict and [finite(verdict.change.low), finite(verdict.change.high)],
        "threshold": verdict and verdict.threshold,
        # Once per case, on the method's own series.
        "evidence": {side: r and json.loads(r.to_json()) for side, r in records.items()}
        if series.metric == "value"
        else None,
    }


def _is_informative(comparison: Comparison) -> bool:
    """A derived series says something of its own only if it has a verdict."""
    return comparison.series.metric == "value" or comparison.verdict is not None
