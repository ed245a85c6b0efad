"""What the gate concluded, and the exit code that follows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kernelwatch.judge.findings import Finding, findings
from kernelwatch.judge.pair import REGRESSIONS, Comparison
from kernelwatch.model.record import System
from kernelwatch.model.units import counted

PASS, REGRESSION, NO_VERDICT = 0, 1, 2


@dataclass(frozen=True)
class Outcome:
    base: str
    head: str
    comparisons: Sequence[Comparison] = ()
    system: System | None = None
    rounds: int = 0
    seconds: float = 0.0
    error: str | None = None  # why there is no verdict at all

    @property
    def own(self) -> list[Comparison]:
        return [c for c in self.comparisons if not c.series.case.is_peer and c.status != "skipped"]

    @property
    def findings(self) -> list[Finding]:
        """Everything that a reader should look at: regressions first."""
        notable = [
            c
            for c in self.comparisons
            if c.status != "undecided" or c.blocks or c.series.case.is_peer
        ]
        return findings(notable, (*REGRESSIONS, "undecided", "broken", "faster", "fixed", "new"))

    @property
    def conclusion(self) -> tuple[int, str]:
        if self.error is not None:
            return NO_VERDICT, f"No verdict: {self.error}"
        if count := sum(finding.worst.is_regression for finding in self.findings):
            return REGRESSION, f"Failed: {counted(count, 'regression')}"
        if count := len({each.series.case for each in self.comparisons if each.blocks}):
            return NO_VERDICT, (
                f"No verdict: {counted(count, 'undecided case')} may hide a real slowdown. "
                'Quieten the machine, or raise "gate_rounds" or the threshold'
            )
        if not any(each.accepted or each.after.status == "ok" for each in self.own):
            reasons = {r.reason for c in self.comparisons if (r := c.after.record) and r.reason}
            return (
                NO_VERDICT,
                f"No verdict: nothing was measured ({'; '.join(sorted(reasons)[:3])})",
            )
        return PASS, "Passed: nothing got worse" + " that was not accepted" * any(
            c.accepted for c in self.own
        )


def accept(
    comparisons: Iterable[Comparison], patterns: Sequence[re.Pattern[str]]
) -> list[Comparison]:
    """Marks intended slowdowns and removals. A failure cannot be accepted."""

    def is_accepted(comparison: Comparison) -> bool:
        series = comparison.series
        names = series.name, series.case.name
        is_acceptable = comparison.status in ("slower", "missing") or comparison.blocks
        return is_acceptable and any(p.search(name) for p in patterns for name in names)

    return [replace(comparison, accepted=is_accepted(comparison)) for comparison in comparisons]
