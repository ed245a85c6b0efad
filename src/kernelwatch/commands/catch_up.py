"""Measure the commits that have no result yet, newest first, then recheck and bisect steps.

It follows the first parents of the configured branches, and deepens a shallow clone. A commit is
measured again if its result is damaged, unfinished or from --quick, or lies at an edit of a
benchmark. Steps get the last quarter of the budget. The next run resumes what is cut short.

Exit 0: done, or nothing new. 1: a case failed; the others are saved. 2: it cannot measure.
"""

import argparse
import math
import time
from pathlib import Path

from kernelwatch.ci.catch_up.backlog import CatchUp
from kernelwatch.ci.catch_up.shard import Shard
from kernelwatch.ci.catch_up.summary import Summary
from kernelwatch.commands.common import add_project_arguments, report_files, write_reports
from kernelwatch.errors import UsageError, no_room_as_usage_error
from kernelwatch.project.environments import Environments
from kernelwatch.project.project import open_project
from kernelwatch.report.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    budget = "the time budget; one commit is always finished (default: 60)"
    add("--minutes", metavar="N", type=float, default=60, help=budget)
    add("--strict", action="store_true", help="fail on a missing or busy GPU, or a missing peer")
    part = "do only the I-th of N parts, beside other runners of this GPU model"
    add("--shard", metavar="I/N", default="1/1", help=part)
    add("--markdown", metavar="FILE", type=Path, help="write a job summary")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    if math.isnan(args.minutes) or args.minutes < 0:
        raise UsageError(f"--minutes must be 0 or more, got {args.minutes:g}")
    shard = Shard.parse(args.shard)
    files = report_files((args.markdown, Summary.as_markdown))
    summary = Summary(shard)
    try:
        with (
            no_room_as_usage_error(),
            open_project(args.config, args.environment, show) as project,
            Environments(project, "catch-up") as environments,
        ):
            catch_up = CatchUp(project, environments.get(), args.strict, summary)
            catch_up.run(started, 60 * args.minutes)
    except UsageError as error:
        summary.error = str(error)
    show(f"\n{summary.as_text()}")
    write_reports(files, summary)
    return summary.conclusion[0]
