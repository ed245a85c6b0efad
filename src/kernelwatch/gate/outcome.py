"""What the gate concluded, and the exit code that follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelwatch.compare.findings import Finding, findings
from kernelwatch.compare.pair import Comparison
from kernelwatch.gate.workloads import Workload
from kernelwatch.model.record import System
from kernelwatch.model.units import counted, listed
from kernelwatch.report.terminal import shell_word

PASS, REGRESSION, NO_VERDICT, INTERRUPTED = 0, 1, 2, 130


@dataclass(frozen=True)
class Outcome:
    base: str
    head: str | None  # None: the working tree
    comparisons: Sequence[Comparison] = ()
    system: System | None = None
    rounds: int = 0
    seconds: float = 0.0
    notes: Sequence[str] = ()
    unmeasured: int = 0  # cases that an interrupt came too early for
    interrupted: bool = False
    error: str | None = None  # why nothing could be measured
    broken_suite: str | None = None  # why HEAD's benchmarks can no longer be imported
    doubt: str | None = None  # why the comparisons could not earn a pass
    left_out: str | None = None  # what the user may think was measured, but was not
    uncompared: str | None = None  # how many cases' outputs were not compared, and why
    is_identical: bool = False  # so nothing was measured
    explain_command: str = ""  # for these two sides, less its --bench
    gains: Sequence[Comparison] | None = None  # the confirmed ones, if one is expected
    workloads: Sequence[Workload] = ()

    @property
    def own(self) -> list[Comparison]:
        return [c for c in self.comparisons if not c.series.case.is_peer and c.status != "skipped"]

    @cached_property
    def findings(self) -> list[Finding]:
        """These are all that a reader should look at, with regressions first."""
        telling = [c for c in self.comparisons if self.is_notable(c) or c.series.case.is_peer]
        return findings(telling)

    def how_to_explain(self, finding: Finding) -> str | None:
        """There is something to explain only if both sides can call the case."""
        worst = finding.worst
        records = worst.before.record, worst.after.record
        if self.explain_command and all(r and (r.status == "ok" or r.is_wrong) for r in records):
            return f"{self.explain_command} --bench {shell_word(worst.series.case.name)}"
        return None

    def is_notable(self, comparison: Comparison) -> bool:
        if comparison.status != "undecided":
            return comparison.status not in ("same", "skipped")
        verdict = comparison.verdict
        # After few rounds nearly every case could still hide a slowdown.
        return bool(verdict and verdict.is_large) if self.interrupted else comparison.blocks

    @property
    def conclusion(self) -> tuple[int, str]:
        exit_code, summary = self._conclusion()
        return exit_code, ". ".join(filter(None, [summary, self.uncompared, self.left_out]))

    def _conclusion(self) -> tuple[int, str]:
        if self.interrupted:
            return INTERRUPTED, "Interrupted: there is no verdict, and what follows is unconfirmed"
        if self.error is not None:
            return NO_VERDICT, f"No verdict: {self.error}"
        if self.is_identical and self.gains is not None:
            return REGRESSION, "Failed: nothing can be faster, since the two sides are identical"
        if self.is_identical:
            return PASS, (
                "Passed: the two sides are identical but for prose and pictures, "
                "so nothing was measured (--always measures anyway)"
            )
        if count := sum(finding.worst.is_regression for finding in self.findings):
            return REGRESSION, f"Failed: {counted(count, 'regression')}"
        if self.broken_suite is not None:
            return REGRESSION, f"Failed: the benchmarks cannot be imported ({self.broken_suite})"
        if self.doubt is not None:
            return NO_VERDICT, f"No verdict: {self.doubt}"
        if self.gains is not None and not self.gains and self._is_measured:
            return REGRESSION, "Failed: no case is certainly faster"
        if count := len({each.series.case for each in self.comparisons if each.blocks}):
            return NO_VERDICT, (
                f"No verdict: {counted(count, 'undecided case')} may hide a real slowdown. "
                'Quieten the machine, or raise "gate_rounds" or the threshold'
            )
        excuses = dict.fromkeys(c.excuse for c in self.own if c.excuse and self.is_notable(c))
        if not self._is_measured:
            reasons = {r.reason for c in self.comparisons if (r := c.after.record) and r.reason}
            return NO_VERDICT, f"No verdict: nothing was measured ({listed(sorted(reasons))})"
        gained = f"{counted(len(self.gains), 'case')} got faster, and " if self.gains else ""
        excused = f" that was not {' or '.join(excuses)}" if excuses else ""
        return PASS, f"Passed: {gained}nothing got worse{excused}"

    @property
    def _is_measured(self) -> bool:
        return any(each.excuse or each.after.status == "ok" for each in self.own)
