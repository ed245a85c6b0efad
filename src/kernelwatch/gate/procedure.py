"""From two subjects to a comparison of every series."""

import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from kernelwatch.config.settings import Settings
from kernelwatch.errors import UsageError
from kernelwatch.gate.rounds import Rounds
from kernelwatch.gate.sides import MeasuredSide
from kernelwatch.git.command import Git
from kernelwatch.git.trees import export_tree, tree_of
from kernelwatch.judge.pair import Comparison
from kernelwatch.measure.scheduler import Scheduler
from kernelwatch.model.case import Benchmark, Series, all_series
from kernelwatch.model.messages import Failure
from kernelwatch.model.record import Point
from kernelwatch.model.subject import Subject

Patterns = Sequence[re.Pattern[str]]


def gate(
    scheduler: Scheduler,
    git: Git,
    subjects: tuple[Subject, Subject],
    benchmarks: Sequence[Benchmark],
    bench: Patterns,
    settings: Settings,
    progress: Callable[[str], None],
) -> tuple[list[Comparison], int]:
    """Also returns the number of rounds."""
    suite = list(all_series(benchmarks))
    removed = _matching(_removed(scheduler, git, subjects, progress), bench)
    chosen = {each.case for each in _matching(suite, bench) if not each.case.is_peer}
    chosen -= {each.case for each in removed}
    if not chosen and not removed:
        what = "no benchmark of ours matches --bench" if bench else "the suite has no benchmark"
        raise UsageError(f"nothing was measured: {what}")

    base, head = map(scheduler.start, subjects)
    # Another number of instances would shift HEAD's times alike in every process.
    head.follow(base.records)
    series = [
        each
        for each in suite
        if each.case in chosen or (each.case.is_peer and each.case.benchmark.is_timed)
        if not each.benchmark.restates_time
    ]
    sides = MeasuredSide("BASE", base, progress), MeasuredSide("HEAD", head, progress)
    rounds = Rounds(*sides, series, settings, progress)
    gone = Failure("removed from the benchmarks", absent=True)
    missing = [Comparison(s, "missing", Point(), s.point(gone.record(s.case))) for s in removed]
    return rounds.run() + missing, rounds.count


def _removed(
    scheduler: Scheduler, git: Git, subjects: Sequence[Subject], progress: Callable[[str], None]
) -> list[Series]:
    """Cases that BASE's own suite has and HEAD's lacks. Measuring alone would not miss them."""
    trees = [tree_of(git, str(subject.commit), subject.suite) for subject in subjects]
    if trees[0] is None or trees[0] == trees[1]:
        return []
    suites: list[list[Series]] = []
    for subject, tree in zip(subjects, trees, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, subject.suite.name)
            if tree is not None:
                export_tree(git, tree, folder)
            found = scheduler.describe(replace(subject, suite=folder)) if tree else []
        if isinstance(found, Failure):
            progress(f"Cannot look for removed cases: {found.reason.splitlines()[0]}")
            return []
        suites.append([s for s in all_series(found) if s.metric == "value" and s.can_regress])
    kept = set(suites[1])
    return [each for each in suites[0] if each not in kept]


def _matching(series: Iterable[Series], patterns: Patterns) -> list[Series]:
    return [each for each in series if not patterns or any(p.search(each.name) for p in patterns)]
