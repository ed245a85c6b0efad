"""Find the commit between two at which a case got worse.

Exit 0: the last line is the first bad commit. 1: BAD is not worse than GOOD. 2: no verdict, and
the output ends with the commits that remain. 130: interrupted; the same command goes on.

The JSON has `format`, `exit_code`, `summary`, `seconds`, `good`, `bad`, `culprit`, the `remaining`
commits, the `cases` from GOOD to BAD, and `findings`, oldest first. A finding has its `commits`,
the commit `before` them, its `cases`, the findings `within` a merged branch, and a `kind`:
`culprit`, `blocked` (by commits that cannot be measured), `spread`, `undecided` or `unsearched`.
"""

import argparse
import functools
import sys
from dataclasses import replace
from pathlib import Path

from kernelwatch.bisection import report
from kernelwatch.bisection.procedure import Bisection, bisect
from kernelwatch.commands.common import add_project_arguments, report_files, write_reports
from kernelwatch.commands.sides import ended_like_an_interrupt, options_for_explain
from kernelwatch.errors import UsageError
from kernelwatch.git.history import subject_of
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.project.project import open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("good", metavar="GOOD", help="a commit from before the regression")
    add("bad", metavar="BAD", help="a commit that has it")
    add("--bench", "-b", metavar="CASE", action="append", required=True, help="the cases to follow")
    add("--json", metavar="FILE", type=Path, help="write the result as JSON")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    files = report_files((args.json, report.as_json))
    found, text = Bisection(args.good, args.bad), None
    try:
        with (
            ended_like_an_interrupt(),
            Progress() as progress,
            open_project(args.config, args.environment, progress.say) as project,
        ):
            bench = CasePatterns(args.bench, "--bench")
            ends = project.commit(args.good), project.commit(args.bad)
            found = bisect(project, *ends, bench, progress)
            found = replace(found, seconds=progress.seconds)
            subjects = functools.partial(subject_of, project.git)
            text = report.as_text(found, subjects, options_for_explain(args))
    except UsageError as error:
        found = replace(found, error=str(error))
    except KeyboardInterrupt:
        found = replace(found, interrupted=True)
    write_reports(files, found)
    show(text or found.conclusion[1], sys.stdout if text else sys.stderr)
    return found.conclusion[0]
