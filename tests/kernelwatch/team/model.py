"""What a team's results should say, from the manual's rules. It imports nothing of the tracker.

A commit is a set of files. Each file named "slow" doubles the cost, and the files in the suite make
the benchmark's version. A version with a file named "blind" does not see the cost.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise


@dataclass(frozen=True)
class Commit:
    hash: str
    authored: int  # no two changes share it, and rewriting keeps it
    files: frozenset


def version_of(files):
    return ",".join(sorted(name for name in files if name.startswith(("edit", "blind")))) or "first"


def value_of(files, version):
    slowdowns = 0 if "blind" in version else sum(name.startswith("slow") for name in files)
    return float(2**slowdowns * (100 + 7 * len(version)))


@dataclass(frozen=True)
class Move:
    """`start` and `end` are positions on the branch."""

    version: str
    start: int
    end: int
    ratio: float

    def overlaps(self, start, end):
        return self.start < end and start < self.end


@dataclass(frozen=True)
class Decision:
    number: int
    action: str
    before: Commit
    after: Commit
    versions: frozenset
    ratio: float


@dataclass
class Knowledge:
    """What one copy of the results has been told. Merging two copies is a union."""

    measured: set = field(default_factory=set)  # (commit, version)
    whole: set = field(default_factory=set)  # those that were not cut short
    culprits: set = field(default_factory=set)  # (parent's hash, hash, version)
    decisions: set = field(default_factory=set)

    def learn(self, other):
        for name, facts in vars(other).items():
            getattr(self, name).update(facts)

    def places(self, line):
        """A measured commit stands in for one that differs only in its message."""
        places = {commit.hash: at for at, commit in enumerate(line)}
        measured = {commit for commit, _ in self.measured}
        vacant = {(c.authored, c.files): at for at, c in enumerate(line) if c not in measured}
        stand_ins = {c.hash: vacant.get((c.authored, c.files)) for c in measured}
        return {commit: at for commit, at in stand_ins.items() if at is not None} | places

    def is_exact(self, line):
        """One process confirms no step, and which of two stand-ins counts is left open."""
        places = self.places(line)
        measured = {commit.hash for commit, _ in self.measured} & places.keys()
        has_rivals = len({places[each] for each in measured}) < len(measured)
        return not (has_rivals or any(c.hash in places for c, _ in self.measured - self.whole))

    def regressions(self, line):
        """Maps each move for the worse to its state."""
        places, steps, ends, states = self.places(line), [], {}, {}

        def move(version, start, end):
            old, new = (value_of(line[at].files, version) for at in (start, end))
            return Move(version, start, end, new / old)

        for version in {version for _, version in self.measured}:
            own = {c.hash for c, v in self.measured if v == version} & places.keys()
            points = sorted(places[commit] for commit in own)
            ends[version] = max(points, default=0)
            steps += (move(version, *pair) for pair in pairwise(points))
        steps = sorted((each for each in steps if each.ratio != 1), key=lambda each: each.end)
        culprits = [move(v, places[a], places[b]) for a, b, v in self.culprits if b in places]
        for step in (each for each in steps if each.ratio > 1):
            own = {c for c in culprits if c.version == step.version}
            parts = sorted(
                (c for c in own if c.overlaps(step.start, step.end)), key=lambda c: c.end
            )
            for at, part in enumerate(parts or [step]):
                # The first part is fixed with the whole step, and a later one before that.
                excess = math.prod(each.ratio for each in parts[at:]) if at else step.ratio
                has_returned = _has_returned(excess, step, steps, ends)
                states[part] = self._state(part, line, places, has_returned)
        return states

    def _state(self, move, line, places, has_returned):
        state = "open"
        for decision in sorted(self.decisions, key=lambda each: each.number):
            if _covers(decision, move, line, places):
                state = {"accept": "accepted", "noise": "noise", "reopen": "open"}[decision.action]
        return "fixed" if has_returned and state != "noise" else state


def _covers(decision, move, line, places):
    is_larger = move.ratio > 1.01 * decision.ratio
    if move.version not in decision.versions and (decision.action == "noise" or is_larger):
        return False
    start, end = places.get(decision.before.hash), places.get(decision.after.hash)
    if end == move.end or (None not in (start, end) and move.overlaps(start, end)):
        return True
    rewritten = (at for at, c in enumerate(line) if c.authored == decision.after.authored)
    return decision.action != "noise" and any(move.overlaps(at - 1, at) for at in rewritten)


def _has_returned(excess, last, steps, ends):
    """A version speaks until its last result, and then another goes on from there."""
    for step in steps:
        if step.start >= last.end and (
            step.version == last.version or step.end > ends[last.version]
        ):
            excess, last = excess * step.ratio, step
            if excess < 1.01:
                return True
    return False
