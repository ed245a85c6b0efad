"""A commit's changes for the worse, as one thing to act on."""

from collections.abc import Iterable
from dataclasses import dataclass

from kernelwatch.history.change import Change, State
from kernelwatch.history.grouping import grouped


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


def worst_first(change: Change) -> tuple[bool, bool, float]:
    """Failures come first. A benchmark's own value leads its other metrics, and then size does."""
    return change.kind != "failure", change.series.metric != "value", -change.size
