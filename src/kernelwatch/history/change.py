"""A step, a drift, a failure or new outputs in a series, and those of a commit as a regression."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from kernelwatch.compare.digests import output_differences, passes_check
from kernelwatch.history.steps.detector import Step
from kernelwatch.model.case import Series
from kernelwatch.model.grouping import grouped
from kernelwatch.model.record import Origin
from kernelwatch.store.history import Result, Track
from kernelwatch.store.rechecks import Recheck

Kind = Literal["step", "drift", "failure", "output"]
State = Literal["open", "accepted", "noise", "fixed"]
# Why a move is no commit's doing: other hardware, another card of the same model, a revision of
# kernelwatch's timer, or that nothing changed at all.
Attribution = Literal["machine", "card", "timer", "unchanged"]


@dataclass(frozen=True)
class Change:
    """Only a move has a new level. A drift runs from the best level to where it became clear."""

    track: Track  # at one version of its benchmark
    step: Step
    threshold: float
    before: Result
    after: Result
    span: tuple[Result, Result]  # `before` and `after`, or wider where noise blurs the position
    candidate_count: int = 1  # how many change points within `span` are credible
    versions: tuple[str | None, ...] = (None,)  # of the benchmark: its own, and others that show it
    kind: Kind = "step"
    outputs: tuple[Origin | None, Origin | None] = (None, None)  # if they differ across it
    peer_ratio: float | None = None  # how the peers moved, if they moved alike
    excuse: Attribution | None = None
    sources_differ: bool | None = None
    rechecks: tuple[Recheck, ...] = ()  # within `span`, oldest first
    proof: Recheck | None = None  # the narrowest of them that confirms it
    state: State | None = None  # None unless it is a regression
    note: str = ""
    decided_at: float | None = None  # by `kernelwatch triage`
    fixed_at: Result | None = None
    quarantined: bool = False

    @property
    def series(self) -> Series:
        return self.track.series

    @property
    def commit(self) -> str:
        """Returns the culprit, or the last commit that may be it. That need not have a result."""
        return self.proof.after if self.proof else self.after.commit

    @property
    def since(self) -> str:
        """Returns the last commit that is known to be free of the change."""
        return self.proof.before if self.proof else self.before.commit

    @property
    def bounds(self) -> tuple[str, str]:
        """Returns `since` and `commit`, or a wider range where noise blurs the position."""
        first, last = self.span
        return (self.since, self.commit) if self.proof else (first.commit, last.commit)

    @property
    def confirmed(self) -> bool:
        return self.step.confirmed or self.proof is not None

    @property
    def is_move(self) -> bool:
        return self.kind in ("step", "drift")

    @property
    def differences(self) -> list[str]:
        return output_differences(*self.outputs) or []

    @property
    def differs(self) -> bool:
        """Tells whether the outputs changed, with no check to vouch for the new ones."""
        return any(self.outputs) and not passes_check(*self.outputs)

    @property
    def worse(self) -> bool:
        if self.kind == "output":
            return self.differs
        fell = self.step.new < self.step.old
        return self.kind == "failure" or fell == self.series.benchmark.higher_is_better

    @property
    def is_regression(self) -> bool:
        return self.worse and not self.excuse and not self.series.case.is_peer

    @property
    def wants_recheck(self) -> bool:
        """Tells whether only the gate, on one card, can show if the commit is to blame."""
        if self.kind == "drift" or self.rechecks or self.sources_differ is False:
            return False
        if self.excuse:
            return self.excuse == "card" and self.worse and not self.series.case.is_peer
        return not self.confirmed and (self.state == "open" or (self.is_move and not self.state))

    @property
    def size(self) -> float:
        # Rounded, so that equal changes keep the order of their parameters.
        ratio = self.step.ratio
        return round(abs(math.log(ratio)), 6) if ratio and ratio > 0 else math.inf


@dataclass(frozen=True)
class Regression:
    """The changes at one commit that share a state, and are all confirmed or all suspected."""

    commit: str
    state: State
    confirmed: bool
    changes: tuple[Change, ...]  # worst first


def regressions_in(oldest_first: Iterable[Change]) -> list[Regression]:
    """Groups the changes that have a state, newest commit first."""
    groups = grouped(oldest_first, lambda each: (each.commit, each.state, each.confirmed))
    return [
        Regression(commit, state, confirmed, tuple(sorted(changes, key=worst_first)))
        for (commit, state, confirmed), changes in reversed(groups.items())
        if state
    ]


def worst_first(change: Change) -> tuple[bool, bool, bool, float]:
    """Failures come first, then outputs. A benchmark's own value leads its other metrics."""
    return change.is_move, change.kind != "failure", change.series.metric != "value", -change.size
