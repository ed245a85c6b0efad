"""Measure two commits in alternation and say whether HEAD got worse.

Exit 0: nothing got worse. 1: slower, wrong, newly failing or newly missing. 2: no verdict.
"""

import argparse
import contextlib
import re
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernelwatch.commands.common import compiled, write_report
from kernelwatch.errors import UsageError
from kernelwatch.gate import report
from kernelwatch.gate.outcome import Outcome, accept
from kernelwatch.gate.rounds import Gate, Side
from kernelwatch.gate.sides import MeasuredSide, UnbuiltSide, require_idle_gpu
from kernelwatch.git import trees as repository
from kernelwatch.judge.pair import Comparison, Series
from kernelwatch.measure.locks import gpu_turn
from kernelwatch.model.messages import Failure
from kernelwatch.plugin.project.project import Project
from kernelwatch.report.names import case_name

Patterns = Sequence[re.Pattern[str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit to compare against")
    add("head", metavar="HEAD", help="the commit to judge")
    add("--bench", "-b", metavar="REGEX", action="append", default=[], help="only these cases")
    add(
        "--accept",
        metavar="REGEX",
        action="append",
        default=[],
        help="intended slowdowns or removals",
    )
    add("--json", metavar="FILE", type=Path, help="write every verdict and its evidence")
    add("--markdown", metavar="FILE", type=Path, help="write a pull request comment")
    add("--config", metavar="FILE", type=Path, help="default: asv.conf.json")
    add("--environment", "-E", metavar="NAME", help="which one, if the matrix has several")


def run(args: argparse.Namespace) -> int:
    wanted = ((args.json, report.as_json), (args.markdown, report.as_markdown))
    files = [(path.absolute(), render) for path, render in wanted if path is not None]
    for path, _ in files:
        # Now, so that a wrong path costs no measurement and no stale verdict outlives a crash.
        write_report(path, "")
    try:
        with contextlib.ExitStack() as turns:
            outcome = _judge(args, turns)
    except UsageError as error:
        outcome = Outcome(args.base, args.head, error=str(error))
    print(report.as_text(outcome), file=sys.stderr if outcome.error else sys.stdout)
    for path, render in files:
        write_report(path, render(outcome))
    return outcome.conclusion[0]


def _judge(args: argparse.Namespace, turns: contextlib.ExitStack) -> Outcome:
    started = time.monotonic()

    def progress(message: str) -> None:
        print(f"[{time.monotonic() - started:4.0f} s] {message}", file=sys.stderr, flush=True)

    bench = compiled(args.bench, "--bench")
    project = Project(args.config, args.environment, "gate", commits=2)
    base, head = project.commit(args.base), project.commit(args.head)
    trailers = repository.accepted_patterns(project.repository, base, head)
    accepted = compiled(args.accept, "--accept") + compiled(trailers, repository.ACCEPT_TRAILER)
    system = project.system()
    turns.enter_context(gpu_turn(system.gpu_uuid, progress))
    require_idle_gpu(system)
    progress(f"{base[:8]} against {head[:8]} on {system.gpu or system.cpu}")

    suite, cases = project.discover([head, base])
    chosen = {each.case for each in _matching(suite, bench) if not each.is_peer}
    removed = _matching(_removed(project, base, head), bench)
    chosen -= {each.case for each in removed}
    if not chosen and not removed:
        what = "no benchmark of ours matches --bench" if bench else "the suite has no benchmark"
        raise UsageError(f"nothing was measured: {what}")

    sides: list[Side] = []
    for label, commit in (("BASE", base), ("HEAD", head)):
        scheduler = project.scheduler(commit)
        if isinstance(scheduler, Failure):
            sides.append(UnbuiltSide(scheduler.reason))
        else:
            if sides:
                # Another number of instances would shift HEAD's times alike in every process.
                scheduler.follow(sides[0].records)
            sides.append(MeasuredSide(label, scheduler, cases, progress))
    wanted = chosen | {each.case for each in suite if each.is_peer and cases[each.case].timed}
    series = [each for each in suite if each.case in wanted and not each.restates_time]
    gate = Gate(sides[0], sides[1], series, project.settings.gate_rounds, progress)
    comparisons = gate.run() + [Comparison(each, "missing") for each in removed]
    seconds = time.monotonic() - started
    return Outcome(base, head, accept(comparisons, accepted), system, gate.rounds, seconds)


def _removed(project: Project, base: str, head: str) -> list[Series]:
    """Cases that BASE's own suite has and HEAD's lacks. Measuring alone would not miss them."""
    trees = [repository.tree_of(project.repository, c, project.benchmark_dir) for c in (base, head)]
    if trees[0] is None or trees[0] == trees[1]:
        return []
    suites: list[list[Series]] = []
    for commit, tree in zip((base, head), trees, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, project.benchmark_dir.name)
            if tree is not None:
                repository.export_tree(project.repository, tree, folder)
            series = project.series_in(folder, commit) if tree else []
        if isinstance(series, Failure):
            reason = series.reason.partition("\n")[0]
            print(f"Cannot look for removed cases: at {commit[:8]}, {reason}", file=sys.stderr)
            return []
        suites.append([each for each in series if each.metric == "value" and not each.is_peer])
    kept = {each.case for each in suites[1]}
    return [each for each in suites[0] if each.case not in kept]


def _matching(series: Iterable[Series], patterns: Patterns) -> list[Series]:
    names = ((each, case_name(each.name, each.params)) for each in series)
    return [each for each, name in names if not patterns or any(p.search(name) for p in patterns)]
