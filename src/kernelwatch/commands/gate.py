"""Measure two sides in alternation and say whether the second got worse.

Exit 0: nothing got worse. 1: slower, other outputs, newly failing or newly missing, or not faster
although that was expected. 2: no verdict. 130: interrupted, after reporting what it knew.

The JSON has `exit_code`, `summary`, `notes`, `base`, `head` (null for the working tree),
`findings`, `cases` and, for recorded files, `workloads`. A finding has its `causes`, its `explain`
command and the indices of its cases. A case has its `verdict`, `ratio`, `interval`, `evidence` and
`differences`, whether it is `accepted` or `quarantined`, and in `own_suites` the sides that ran
their own commit's benchmark. After one round, the ends of an interval are null, zero or huge.

With --watch, the files are replaced at each save and each verdict, and the JSON gains `save` and
`measuring`. To await an edit's verdict, read until `save` has risen and `measuring` is false.
"""

import argparse
import contextlib
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelwatch.commands.common import add_project_arguments, report_files, write_reports
from kernelwatch.commands.sides import (
    add_side_arguments,
    ended_like_an_interrupt,
    open_sides,
    options_for_explain,
)
from kernelwatch.errors import UsageError
from kernelwatch.gate import json_report, report
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.procedure import Options, gate
from kernelwatch.git.trees import ACCEPT_TRAILER, accepted_patterns
from kernelwatch.model.patterns import CaseNames, CasePatterns
from kernelwatch.project.project import open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show
from kernelwatch.watch.loop import Prepare, Watch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_side_arguments(parser)
    add("--bench", "-b", metavar="CASE", action="append", default=[], help="only these cases")
    about = "these cases may get slower, give other outputs or go missing"
    add("--accept", metavar="CASE", action="append", default=[], help=about)
    add("--always", action="store_true", help="measure even if the two sides are identical")
    add("--watch", action="store_true", help="judge the working tree again after each save")
    about = "also exit 1 unless some selected case is certainly faster"
    add("--expect-faster", action="store_true", help=about)
    add("--verbose", action="store_true", help="also list the cases that did not change")
    add("--json", metavar="FILE", type=Path, help="write every verdict and its evidence")
    add("--markdown", metavar="FILE", type=Path, help="write a pull request comment")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    files = report_files((args.json, json_report.as_json), (args.markdown, report.as_markdown))
    with ended_like_an_interrupt(), Progress() as progress:
        outcome = _watch(args) if args.watch else _outcome(args, progress)
    write_reports(files, outcome)
    show(report.as_text(outcome, args.verbose), sys.stderr if outcome.error else sys.stdout)
    return outcome.conclusion[0]


def _watch(args: argparse.Namespace) -> Outcome:
    """Returns only if it cannot go on."""
    # Opening a project changes the folder.
    paths = args.json, args.markdown, args.config
    as_json, as_markdown, config = (path and path.absolute() for path in paths)
    start = Path.cwd()

    def write(outcome: Outcome, more: dict[str, object]) -> None:
        files = (
            (as_json, partial(json_report.as_json, more=more)),
            (as_markdown, report.as_markdown),
        )
        write_reports([(path, render) for path, render in files if path], outcome)

    def judge(progress: Progress, prepare: Prepare) -> Outcome:
        with contextlib.chdir(start):
            return _outcome(args, progress, prepare)

    try:
        if args.head:
            raise UsageError("--watch judges the working tree, so leave HEAD out")
        with open_project(config, args.environment, Progress().say) as project:
            # A commit during the watch must not move BASE.
            args.base = project.commit(args.base)
            if not (project.git.folder / ".git").exists():
                raise UsageError('--watch needs "repo" in asv.conf.json to be a local checkout')
        reports = list(filter(None, (as_json, as_markdown)))
        Watch(args.base, judge, write, reports, args.verbose).run(config, args.environment)
    except UsageError as error:
        return Outcome(args.base, args.head, error=str(error))


def _outcome(
    args: argparse.Namespace, progress: Progress, prepare: Prepare | None = None
) -> Outcome:
    try:
        return replace(_judge(args, progress, prepare), seconds=progress.seconds)
    except UsageError as error:
        return Outcome(args.base, args.head, error=str(error))
    except KeyboardInterrupt:
        return Outcome(args.base, args.head, interrupted=True)


def _judge(args: argparse.Namespace, progress: Progress, prepare: Prepare | None) -> Outcome:
    bench, accept = CasePatterns(args.bench, "--bench"), CaseNames(args.accept, "--accept")
    notes: list[str] = []
    with open_sides(args, progress, notes.append, prepare) as (project, pair):
        git, base, head = project.git, str(pair.base.commit), pair.head.commit
        tip = head or project.commit("HEAD")
        trailers = CaseNames(accepted_patterns(git, base, tip), f"{ACCEPT_TRAILER}:")
        left_out = None
        if head == git.ask("rev-parse", "HEAD") and project.installer.has_uncommitted_edits():
            command = f"kernelwatch gate {shlex.quote(args.base)}"
            left_out = f"Uncommitted edits were left out: `{command}` without HEAD includes them"
        options = Options(bench, [accept, trailers], args.always, expects_gain=args.expect_faster)
        outcome = gate(project, pair, options, progress)
        if outcome.findings and not git.succeeds("merge-base", "--is-ancestor", base, tip):
            notes.append("BASE has commits that HEAD lacks, and their absence counts as a change.")
    return replace(
        outcome,
        notes=[*outcome.notes, *notes],
        left_out=left_out,
        explain_command=_explain_command(args, base, head),
    )


def _explain_command(args: argparse.Namespace, base: str, head: str | None) -> str:
    sides = " ".join(commit[:12] for commit in (base, head) if commit)
    return f"kernelwatch explain {sides}{options_for_explain(args)}"
