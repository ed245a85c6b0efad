"""A commit's changes for the worse, as one thing to act on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kernelwatch.history.change import Change, State


@dataclass(frozen=True)
class Regression:
    """The changes at one commit that share a state, and are all confirmed or all suspected."""

    commit: str
    state: State
    confirmed: bool
    changes: tuple[Change, ...]  # worst first

    @property
    def since(self) -> str:
        """The sharpest step tells best where they all happened."""
        return min(self.changes, key=lambda c: (c.kind == "drift", not c.proof, c.places)).since

    @property
    def size(self) -> float:
        return self.changes[0].size

    @property
    def note(self) -> str:
        return "\n".join(dict.fromkeys(each.note for each in self.changes if each.note))


def regressions_in(oldest_first: Iterable[Change]) -> list[Regression]:
    """Groups the changes that have a state, newest commit first."""
    groups: defaultdict[tuple[str, State, bool], list[Change]] = defaultdict(list)
    for change in oldest_first:
        if change.state:
            groups[change.commit, change.state, change.confirmed].append(change)
    return [
        Regression(*key, tuple(sorted(changes, key=worst_first)))
        for key, changes in reversed(groups.items())
    ]


def worst_first(change: Change) -> tuple[bool, bool, float]:
    """Failures come first. A benchmark's own value leads its other metrics, and then size does."""
    return change.kind != "failure", change.series.metric != "value", -change.size
