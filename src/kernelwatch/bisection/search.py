"""Which commit to try next, and when a culprit stands.

Each hunt follows one series, the clearest, to the first commit where it is worse. That commit is
then measured against its parent, for all series. It is no culprit for a series that comes back
later. What it does not account for is hunted next.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from kernelwatch.bisection.readings import Reading, Standing
from kernelwatch.git.command import Git
from kernelwatch.git.history import fork_point, later_edits, line_between, parents
from kernelwatch.model.record import CaseKey
from kernelwatch.model.units import counted

MOST_HUNTS = 5
# After a culprit, so many commits are tried besides those that edit its files.
_SPOT_CHECKS = 16


class Probes(Protocol):
    def gate(self, before: str, after: str, series: Sequence[CaseKey]) -> Mapping[CaseKey, Reading]:
        """Returns a reading for each of the series."""

    def identity(self, commit: str) -> str | None:
        """It is equal for commits that run the same files, and None if it does not build."""

    def presume(self, commit: str, known: Mapping[str, Standing], target: Reading) -> Standing:
        """Guesses from one process, which is cheaper than the gate but proves nothing."""

    def looks_worse(self, commit: str, parts: Sequence[Reading]) -> Sequence[bool]:
        """Says from one process, for each of the slowdowns or failures, that it is still there."""


@dataclass(frozen=True)
class Contribution:
    """A part of the regression, and the commits that it comes from."""

    kind: Literal["culprit", "blocked", "spread", "undecided", "unsearched"]
    before: str
    commits: tuple[str, ...]  # oldest first; just one for a culprit
    readings: tuple[Reading, ...]  # from `before` to the last of the commits
    within: tuple["Contribution", ...] = ()  # in the branch that the culprit merges


# The findings, and what remains to be searched: lists of readings that share their two ends.
_Hunt = tuple[list[Contribution], list[list[Reading]]]


class Search:
    def __init__(self, git: Git, probes: Probes, say: Callable[[str], None]) -> None:
        self._git, self._probes, self._say = git, probes, say
        self._hunts_left = MOST_HUNTS

    def between(self, good: str, bad: str, series: Sequence[CaseKey]) -> list[Contribution]:
        """Returns the regression's parts, oldest first. `good` is an ancestor of `bad`."""
        line = line_between(self._git, good, bad)
        findings, queue = [], [self._worse(good, bad, series)]
        while queue:
            if not (worse := queue.pop(0)):
                continue
            rest = line[line.index(worse[0].before) :]
            if len(rest) == 2:
                findings.append(self._culprit(rest[0], bad, worse))
            elif not self._hunts_left:
                findings.append(Contribution("unsearched", rest[0], tuple(rest[1:]), tuple(worse)))
            else:
                self._hunts_left -= 1
                found, left = self._hunt(rest, worse)
                findings += found
                queue += left
        return sorted(findings, key=lambda each: line.index(each.commits[0]))

    def _hunt(self, line: list[str], worse: list[Reading]) -> _Hunt:
        target, series = max(worse, key=lambda each: each.clarity), [each.key for each in worse]
        for presumes in (True, False):
            how = "" if presumes else " again, with the gate alone"
            self._say(f"Following {target.name} through {counted(len(line) - 1, 'commit')}{how}")
            low, high = self._narrow(line, target, presumes)
            across = self._probes.gate(line[low], line[high], series)
            if target.recurs_in(across[target.key]):
                break
        else:
            return self._without_culprit(line, high, worse, target, across[target.key])
        hit = [each for each in worse if each.recurs_in(across[each.key])]
        returns = self._returns(line[high:], [across[each.key] for each in hit])
        lasting = [each for each in hit if each.key not in returns]
        findings, readings = [], tuple(across[each.key] for each in lasting)
        commits = tuple(line[low + 1 : high + 1])
        if readings and len(commits) == 1:
            findings.append(self._culprit(line[low], line[high], readings))
        elif readings:
            findings.append(Contribution("blocked", line[low], commits, readings))
        else:
            # This search has named nothing, and the next has less to do.
            self._hunts_left += 1
        left = [each.key for each in lasting if not each.is_mostly(across[each.key])]
        others = [each for each in worse if each not in lasting and each is not target]
        queue = [others, self._worse(line[high], line[-1], left)]
        if target.key in returns:
            queue.append(again := self._worse(returns[target.key], line[-1], [target.key]))
            if not again:
                findings.append(Contribution("spread", line[0], tuple(line[1:]), (target,)))
        return findings, queue

    def _returns(self, line: list[str], parts: Sequence[Reading]) -> dict[CaseKey, str]:
        """Finds the last commit at which each series is rid of the part that `line[0]` brought."""
        probes, before, later = self._probes, parts[0].before, line[-2:0:-1]
        edits = later_edits(self._git, before, line[0], line[-1])
        spots = later[:: math.ceil(len(later) / _SPOT_CHECKS) or 1]
        seen = {None, probes.identity(line[0]), probes.identity(line[-1])}
        found: dict[CaseKey, str] = {}
        for commit in (each for each in later if each in edits or each in spots):
            waiting = [each for each in parts if each.key not in found]
            if not waiting or (identity := probes.identity(commit)) in seen:
                continue
            seen.add(identity)
            self._say(f"Trying whether {line[0][:8]} is undone at {commit[:8]}")
            looks = zip(waiting, probes.looks_worse(commit, waiting), strict=True)
            doubtful = {each.key: each for each, is_worse in looks if not is_worse}
            readings = probes.gate(before, commit, list(doubtful)) if doubtful else {}
            back = (k for k, each in readings.items() if doubtful[k].standing_of(each) == "good")
            found |= dict.fromkeys(back, commit)
        return found

    def _without_culprit(
        self, line: list[str], high: int, worse: list[Reading], target: Reading, last: Reading
    ) -> _Hunt:
        """`line[high]` is worse than the start, but the gate cannot tell it from its neighbour."""
        later = self._worse(line[high], line[-1], [target.key])
        line = line[: high + 1] if later else line
        reading = self._probes.gate(line[0], line[-1], [target.key])[target.key]
        is_unclear = last.cost is None or last.cost >= 1 + last.threshold
        finding = Contribution(
            "undecided" if is_unclear else "spread", line[0], (*line[1:],), (reading,)
        )
        return [finding], [[each for each in worse if each is not target], later]

    def _narrow(self, line: list[str], target: Reading, presumes: bool) -> tuple[int, int]:
        """Finds the last good commit and the first bad one. None between them can be judged."""
        known: dict[str, Standing] = {line[0]: "good", line[-1]: "bad"}
        low, high = 0, len(line) - 1
        while True:
            tried = [at for at in range(low, high + 1) if line[at] in known]
            # Commits that cannot be judged come in stretches, so the widest gap is the best bet.
            start, end = max(itertools.pairwise(tried), key=lambda gap: gap[1] - gap[0])
            if end - start == 1:
                return low, high
            middle = (start + end) // 2
            standing, how = self._judge(line[middle], known, target, presumes)
            known[line[middle]] = standing
            low, high = {"good": (middle, high), "bad": (low, middle)}.get(standing, (low, high))
            what = "passed over" if standing == "unknown" else standing
            self._say(f"{line[middle][:8]} is {what}: {how}. {counted(high - low, 'commit')} left")

    def _judge(
        self, commit: str, known: Mapping[str, Standing], target: Reading, presumes: bool
    ) -> tuple[Standing, str]:
        probes = self._probes
        if (identity := probes.identity(commit)) is not None:
            if twin := next((each for each in known if probes.identity(each) == identity), None):
                return known[twin], f"it installs the same files as {twin[:8]}"
        elif probes.identity(target.after) is not None:
            return "unknown", "it does not build"
        if presumes and (standing := probes.presume(commit, known, target)) != "unknown":
            return standing, f"one process of it looks like a {standing} commit"
        reading = probes.gate(target.before, commit, [target.key])[target.key]
        standing = target.standing_of(reading)
        why = f" ({reading.causes[0]})" if standing == "unknown" and reading.causes else ""
        return standing, f"the gate says {reading.word}{why}"

    def _culprit(self, parent: str, commit: str, readings: Sequence[Reading]) -> Contribution:
        """A merge stays the culprit unless a branch that it brings in is worse by itself."""
        finding = Contribution("culprit", parent, (commit,), tuple(readings))
        for tip in parents(self._git, commit):
            start = fork_point(self._git, parent, tip)
            if start and start != tip:
                self._say(f"{commit[:8]} is a merge. Trying its branch {start[:8]}..{tip[:8]}")
                within = self.between(start, tip, [each.key for each in readings])
                finding = replace(finding, within=(*finding.within, *within))
        return finding

    def _worse(self, before: str, after: str, series: Sequence[CaseKey]) -> list[Reading]:
        readings = self._probes.gate(before, after, series) if series and before != after else {}
        return [each for each in readings.values() if each.is_worse]
