"""What a bisection keeps of the gate's verdict on one series, and what it concludes from that."""

import math
import time
from dataclasses import dataclass
from typing import Any, Literal

from kernelwatch.compare.causes import causes
from kernelwatch.compare.pair import REGRESSIONS, Comparison
from kernelwatch.compare.verdicts import Verdict
from kernelwatch.model.case import case_name
from kernelwatch.model.record import CaseKey, Params, Record
from kernelwatch.model.units import finite
from kernelwatch.report.findings import status_of
from kernelwatch.store.rechecks import Recheck

Standing = Literal["good", "bad", "unknown"]
# Stands for a change from zero, and keeps every figure a number that JSON can hold.
_LARGEST_COST = 1e9


@dataclass(frozen=True)
class Reading:
    """One series across two commits."""

    benchmark: str
    params: Params
    before: str
    after: str
    verdict: str
    word: str = ""  # the verdict, as it is printed for this unit
    ratio: float | None = None
    interval: list[float | None] | None = None
    cost: float | None = None  # the ratio, turned so that above 1 is worse; None without numbers
    threshold: float = 0.0
    blocks: bool = False  # as the gate would, for a slowdown that it cannot rule out
    troubles: tuple[str | None, str | None] = (None, None)  # how each commit fails to give a number
    causes: tuple[str, ...] = ()
    checked_at: float = 0.0
    version: str | None = None  # of the benchmark that was run
    differs: bool = False  # in its outputs, which the search then follows instead of its time

    @classmethod
    def of(cls, comparison: Comparison, before: str, after: str) -> "Reading":
        verdict, old, new = comparison.verdict, comparison.before.record, comparison.after.record
        if comparison.status == "flaky" and verdict and verdict.kind == "slower":
            comparison = comparison.overruled("slower")
        if verdict and old and new:
            why = [comparison.flakiness, *causes(old, new)]
        else:
            why = [record.reason for record in (new, old) if record and record.status != "ok"][:1]
        figures = _figures(verdict) if verdict else {}
        trouble = "flaky" if comparison.newly_flaky else trouble_of(new)
        return cls(
            *comparison.series.key,
            before,
            after,
            comparison.status,
            status_of(comparison),
            **(figures | {"cost": None, "differs": True} if comparison.differences else figures),
            blocks=comparison.blocks or comparison.newly_flaky,
            troubles=(trouble_of(old), trouble),
            causes=(*comparison.differences, *filter(None, why)),
            checked_at=time.time(),
            version=next((r.version for r in (new, old) if r), None),
        )

    @property
    def key(self) -> CaseKey:
        return self.benchmark, self.params

    @property
    def name(self) -> str:
        return case_name(*self.key)

    @property
    def is_worse(self) -> bool:
        return self.verdict in REGRESSIONS

    @property
    def clarity(self) -> float:
        """It is the change in thresholds. The clearest series needs the fewest processes."""
        return math.log(self.cost) / max(self.threshold, 1e-6) if self.cost else math.inf

    def standing_of(self, part: "Reading") -> Standing:
        """Says whether this regression is already there at a commit that `part` leads to."""
        if self.differs:
            return "bad" if part.differs else "unknown" if any(part.troubles) else "good"
        if self.cost is None:
            was, now = part.troubles
            if now is None or now == was != self.troubles[1]:
                return "good"
            # A commit that fails in another way may or may not have this fault too.
            return "bad" if now == self.troubles[1] else "unknown"
        if part.cost is None:
            return "unknown"
        # Where the gate is undecided the nearer end counts, since a culprit is confirmed anyway.
        is_nearer_bad = part.verdict == "undecided" and part.cost**2 > self.cost
        return "bad" if part.is_worse or is_nearer_bad else "good"

    def recurs_in(self, part: "Reading") -> bool:
        return part.is_worse and self.standing_of(part) == "bad"

    def left_by(self, part: "Reading") -> float:
        """Returns the cost that remains of this regression beyond `part` of it."""
        return self.cost / part.cost if self.cost and part.cost else 1.0

    def is_mostly(self, part: "Reading") -> bool:
        """Says whether `part` leaves too little of this regression to look for."""
        if self.cost is None or part.cost is None:
            # The outputs may change again, and a slowdown may lie behind them.
            return self.recurs_in(part) and not self.differs
        return self.left_by(part) < min(1 + self.threshold, part.cost)

    def as_recheck(self, environment: str) -> Recheck:
        step = self.benchmark, self.params, self.before, self.after, self.verdict
        return Recheck(environment, *step, self.ratio, self.interval, self.checked_at, self.version)


def trouble_of(record: Record | None) -> str | None:
    if record is None:
        return "skipped"
    return None if record.status == "ok" else f"{record.status}: {record.failure_kind}"


def _figures(verdict: Verdict) -> dict[str, Any]:
    return {
        "ratio": finite(verdict.change.ratio),
        "interval": [finite(verdict.change.low), finite(verdict.change.high)],
        "cost": min(max(verdict.cost.ratio, 1 / _LARGEST_COST), _LARGEST_COST),
        "threshold": verdict.threshold,
    }
