"""Measure two sides in alternation and say whether the second got worse.

Exit 0: nothing got worse. 1: slower, wrong, newly failing or newly missing. 2: no verdict.
"""

import argparse
import shlex
import sys
from dataclasses import replace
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
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_side_arguments(parser)
    add("--bench", "-b", metavar="CASE", action="append", default=[], help="only these cases")
    about = "intended slowdowns or removals"
    add("--accept", metavar="CASE", action="append", default=[], help=about)
    add("--always", action="store_true", help="measure even if the two sides are identical")
    add("--verbose", action="store_true", help="also list the cases that did not change")
    add("--json", metavar="FILE", type=Path, help="write every verdict and its evidence")
    add("--markdown", metavar="FILE", type=Path, help="write a pull request comment")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    files = report_files((args.json, json_report.as_json), (args.markdown, report.as_markdown))
    try:
        with ended_like_an_interrupt(), Progress() as progress:
            outcome = replace(_judge(args, progress), seconds=progress.seconds)
    except UsageError as error:
        outcome = Outcome(args.base, args.head, error=str(error))
    except KeyboardInterrupt:
        outcome = Outcome(args.base, args.head, interrupted=True)
    write_reports(files, outcome)
    show(report.as_text(outcome, args.verbose), sys.stderr if outcome.error else sys.stdout)
    return outcome.conclusion[0]


def _judge(args: argparse.Namespace, progress: Progress) -> Outcome:
    bench, accept = CasePatterns(args.bench, "--bench"), CaseNames(args.accept, "--accept")
    notes: list[str] = []
    with open_sides(args, progress, notes.append) as (project, pair):
        git, base, head = project.git, str(pair.base.commit), pair.head.commit
        tip = head or project.commit("HEAD")
        trailers = CaseNames(accepted_patterns(git, base, tip), f"{ACCEPT_TRAILER}:")
        left_out = None
        if head == git.ask("rev-parse", "HEAD") and project.installer.has_uncommitted_edits():
            command = f"kernelwatch gate {shlex.quote(args.base)}"
            left_out = f"Uncommitted edits were left out: `{command}` without HEAD includes them"
        outcome = gate(project, pair, Options(bench, [accept, trailers], args.always), progress)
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
