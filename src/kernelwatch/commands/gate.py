"""Measure two commits in alternation and say whether HEAD got worse.

Exit 0: nothing got worse. 1: slower, wrong, newly failing or newly missing. 2: no verdict.
"""

import argparse
import sys
import time
from pathlib import Path

from kernelwatch.commands.common import add_project_arguments, compiled, write_report
from kernelwatch.errors import UsageError
from kernelwatch.gate import report
from kernelwatch.gate.outcome import Outcome, accept
from kernelwatch.gate.procedure import gate
from kernelwatch.git.trees import ACCEPT_TRAILER, accepted_patterns
from kernelwatch.model.subject import Subject
from kernelwatch.plugin.project.project import open_project
from kernelwatch.report.terminal import show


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
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wanted = ((args.json, report.as_json), (args.markdown, report.as_markdown))
    files = [(path.absolute(), render) for path, render in wanted if path is not None]
    for path, _ in files:
        # Now, so that a wrong path costs no measurement and no stale verdict outlives a crash.
        write_report(path, "")
    try:
        outcome = _judge(args)
    except UsageError as error:
        outcome = Outcome(args.base, args.head, error=str(error))
    show(report.as_text(outcome), sys.stderr if outcome.error else sys.stdout)
    for path, render in files:
        write_report(path, render(outcome))
    return outcome.conclusion[0]


def _judge(args: argparse.Namespace) -> Outcome:
    started = time.monotonic()

    def progress(message: str) -> None:
        show(f"[{time.monotonic() - started:4.0f} s] {message}", sys.stderr)

    bench = compiled(args.bench, "--bench")
    with open_project(args.config, progress) as project:
        first, second = project.environments(args.environment, "gate", count=2)
        base, head = project.commit(args.base), project.commit(args.head)
        trailers = accepted_patterns(project.git, base, head)
        accepted = compiled(args.accept, "--accept") + compiled(trailers, ACCEPT_TRAILER)
        scheduler = project.scheduler
        system = scheduler.system(second)
        project.enter_context(scheduler.turn(second))
        scheduler.require_idle_gpu(second)
        progress(f"{base[:8]} against {head[:8]} on {system.gpu or system.cpu}")
        subjects = Subject(base, first, project.suite), Subject(head, second, project.suite)
        suite = project.discover([second], [head, base])
        comparisons, rounds = gate(
            scheduler, project.git, subjects, suite, bench, project.settings, progress
        )
    seconds = time.monotonic() - started
    return Outcome(base, head, accept(comparisons, accepted), system, rounds, seconds)
