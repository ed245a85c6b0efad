"""Measure two sides in alternation and say whether the second got worse.

Exit 0: nothing got worse. 1: slower, wrong, newly failing or newly missing. 2: no verdict.
"""

import argparse
import shlex
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

from kernelwatch.commands.common import add_project_arguments, write_report
from kernelwatch.errors import UsageError
from kernelwatch.gate import json_report, report
from kernelwatch.gate.outcome import Outcome
from kernelwatch.gate.procedure import Request, gate
from kernelwatch.gate.setups import read_setups
from kernelwatch.git.trees import ACCEPT_TRAILER, Revision, accepted_patterns
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.subject import Subject
from kernelwatch.plugin.project.project import Variation, open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", help="the commit to compare against")
    add("head", metavar="HEAD", nargs="?", help="the commit to judge (default: the working tree)")
    add("--bench", "-b", metavar="CASE", action="append", default=[], help="only these cases")
    add(
        "--accept",
        metavar="CASE",
        action="append",
        default=[],
        help="intended slowdowns or removals",
    )
    add("--python-before", metavar="PATH", help="the interpreter that runs BASE")
    add("--python-after", metavar="PATH", help="the interpreter that runs HEAD")
    add("--verbose", action="store_true", help="also list the cases that did not change")
    add("--json", metavar="FILE", type=Path, help="write every verdict and its evidence")
    add("--markdown", metavar="FILE", type=Path, help="write a pull request comment")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wanted = ((args.json, json_report.as_json), (args.markdown, report.as_markdown))
    files = [(path.absolute(), render) for path, render in wanted if path is not None]
    for path, _ in files:
        # Now, so that a wrong path costs no measurement and no stale verdict outlives a crash.
        write_report(path, "")
    # As `timeout` and most CI systems end a job.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Progress() as progress:
            outcome = replace(_judge(args, progress), seconds=progress.seconds)
    except UsageError as error:
        outcome = Outcome(args.base, args.head, error=str(error))
    except KeyboardInterrupt:
        outcome = Outcome(args.base, args.head, interrupted=True)
    finally:
        signal.signal(signal.SIGTERM, before)
    for path, render in files:
        write_report(path, render(outcome))
    show(report.as_text(outcome, args.verbose), sys.stderr if outcome.error else sys.stdout)
    return outcome.conclusion[0]


def _judge(args: argparse.Namespace, progress: Progress) -> Outcome:
    bench, accept = CasePatterns(args.bench, "--bench"), CasePatterns(args.accept, "--accept")
    pythons = [_interpreter(args.python_before, "before"), _interpreter(args.python_after, "after")]
    with open_project(args.config, progress.say) as project:
        git, notes = project.git, list[str]()
        base, head = project.commit(args.base), args.head and project.commit(args.head)
        if head is None and not (git.folder / ".git").exists():
            raise UsageError('"repo" in asv.conf.json is no local checkout, so name HEAD too')
        tip = head or project.commit("HEAD")
        trailers = CasePatterns(accepted_patterns(git, base, tip), f"{ACCEPT_TRAILER}:")
        setups = read_setups(
            project.config_path, Revision(git, base), Revision(git, head), notes.append
        )
        variations = [
            Variation(python, setups.build_recipe(side), setups.packages)
            for python, side in zip(pythons, (setups.base, setups.head), strict=True)
        ]
        first, second = project.environments(args.environment, "gate", variations)
        subjects = Subject(base, first, project.suite), Subject(head, second, project.suite)
        left_out = None
        if head == git.ask("rev-parse", "HEAD") and project.installer.has_uncommitted_edits():
            command = f"kernelwatch gate {shlex.quote(args.base)}"
            left_out = f"Uncommitted edits were left out: `{command}` without HEAD includes them"
        outcome = gate(
            project.scheduler,
            Request(*subjects, setups, bench, [accept, trailers], pythons),
            progress,
        )
        if outcome.findings and not git.succeeds("merge-base", "--is-ancestor", base, tip):
            notes.append("BASE has commits that HEAD lacks, and their absence counts as a change.")
    return replace(outcome, notes=[*outcome.notes, *notes], left_out=left_out)


def _interpreter(path: str | None, side: str) -> str | None:
    if path is None:
        return None
    if (found := shutil.which(Path(path).expanduser())) is None:
        hint = f"; did you mean {Path(path, 'bin/python')}?" if Path(path).is_dir() else ""
        raise UsageError(f"--python-{side}: there is no program {path}{hint}")
    # Not resolved: a virtual environment's interpreter is a link that leads out of it.
    return str(Path(found).absolute())
