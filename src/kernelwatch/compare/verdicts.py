"""Judges one metric of one case at two commits as faster, slower, same or undecided."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kernelwatch.compare.intervals import Interval, is_within, ratio_interval

Kind = Literal["faster", "slower", "same", "undecided"]

# The chance that identical code is called slower anywhere in a suite.
SUITE_ALPHA = 0.01
# Each side of the 99% interval that is shown, and on which "same" rests.
CASE_ALPHA = 0.005
# An undecided case blocks a verdict while a change of this many thresholds fits its interval.
BLOCKING_MULTIPLE = 3

_FEWEST_APART = 5


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    change: Interval  # after / before
    threshold: float
    higher_is_better: bool = False
    is_settled: bool = False  # by the same machine code and the medians, not by the interval

    @property
    def cost(self) -> Interval:
        """Returns the change, inverted if need be so that above 1 is worse."""
        return self.change.inverse() if self.higher_is_better else self.change

    @property
    def is_large(self) -> bool:
        return not is_within(self.cost.ratio, self.threshold)

    @property
    def direction(self) -> Kind:
        return "slower" if self.cost.ratio > 1 else "faster"

    @property
    def is_open(self) -> bool:
        return self.kind == "undecided" and not self.is_settled

    @property
    def blocks(self) -> bool:
        """A slowdown that all processes together show, but that was not confirmed, is no pass."""
        is_unconfirmed = self.is_large and self.cost.low > 1
        could_be_far = self.cost.high >= 1 + BLOCKING_MULTIPLE * self.threshold
        return self.is_open and (is_unconfirmed or could_be_far)


def judge(
    before: Sequence[float],
    after: Sequence[float],
    threshold: float,
    higher_is_better: bool = False,
    alpha: float = CASE_ALPHA,
) -> Verdict:
    """A change must be certain at `alpha` and reach the threshold. "same" must rule one out."""
    change = ratio_interval(before, after, CASE_ALPHA)
    shown = Verdict("undecided", change, threshold, higher_is_better)
    strict = change if alpha == CASE_ALPHA else ratio_interval(before, after, alpha)
    cost = replace(shown, change=strict).cost
    is_certain = not cost.low <= 1 <= cost.high or _lie_apart(before, after, threshold)
    if is_certain and shown.is_large:
        return replace(shown, kind=shown.direction)
    is_same = 1 / (1 + threshold) < shown.cost.low and shown.cost.high < 1 + threshold
    return replace(shown, kind="same") if is_same else shown


def _lie_apart(before: Sequence[float], after: Sequence[float], threshold: float) -> bool:
    """Tells whether a wide gap separates all processes of one side from all of the other.

    With few processes, one outlier is enough to hide even that from the interval.
    """
    low, high = sorted((before, after), key=min)
    enough = min(len(before), len(after)) >= _FEWEST_APART
    return enough and 0 < max(low) * (1 + BLOCKING_MULTIPLE * threshold) <= min(high)


def alpha_among(tests: int) -> float:
    return min(CASE_ALPHA, SUITE_ALPHA / max(tests, 1))
