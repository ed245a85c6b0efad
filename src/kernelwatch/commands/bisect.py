"""Find the commit between two at which a case got worse.

Exit 0: the last line is the first bad commit. 1: BAD is not worse than GOOD. 2: no verdict.
"""

import argparse
import functools
import sys
from dataclasses import replace
from pathlib import Path

from kernelwatch.bisection import report
from kernelwatch.bisection.journal import Journal
from kernelwatch.bisection.probes import Measurements
from kernelwatch.bisection.procedure import Bisection, bisect, start_of_search
from kernelwatch.commands.common import add_project_arguments, report_files, write_report, writing
from kernelwatch.commands.sides import Pairs, ended_like_an_interrupt, options_for_explain
from kernelwatch.errors import UsageError
from kernelwatch.git.ancestry import subject_of
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.project.project import Project, open_project
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show
from kernelwatch.store.rechecks import add_rechecks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("good", metavar="GOOD", help="a commit from before the regression")
    add("bad", metavar="BAD", help="a commit that has it")
    add("--bench", "-b", metavar="CASE", action="append", required=True, help="the case")
    add("--json", metavar="FILE", type=Path, help="write the result as JSON")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    files = report_files((args.json, report.as_json))
    found, text = Bisection(args.good, args.bad), None
    try:
        with (
            ended_like_an_interrupt(),
            Progress() as progress,
            open_project(args.config, progress.say) as project,
        ):
            found = replace(_bisect(args, project, progress), seconds=progress.seconds)
            subjects = functools.partial(subject_of, project.git)
            text = report.as_text(found, subjects, options_for_explain(args))
    except UsageError as error:
        found = replace(found, error=str(error))
    except KeyboardInterrupt:
        found = replace(found, interrupted=True)
    for path, render in files:
        write_report(path, render(found))
    show(text or found.conclusion[1], sys.stdout if text else sys.stderr)
    return found.conclusion[0]


def _bisect(args: argparse.Namespace, project: Project, progress: Progress) -> Bisection:
    bench = CasePatterns(args.bench, "--bench")
    good, bad = project.commit(args.good), project.commit(args.bad)
    start = start_of_search(project.git, good, bad)
    pairs = Pairs(project, args.environment, bench, good, bad, progress.say)
    environment = pairs.request(good, bad).head.environment
    folder = project.results_dir / str(project.machine().machine)
    system = project.scheduler.system(environment)
    scripts = project.scheduler.scripts
    sources = [*sorted(project.suite.rglob("*.py")), *map(scripts.root.joinpath, scripts.files())]
    suite = [path.read_bytes() for path in sources if path.is_file()]
    conditions = good, bad, bench.texts, environment.name, system, project.settings, suite
    with writing(folder):
        if journal := Journal(folder, conditions):
            progress.say("Going on from an interrupted bisection")
        probes = Measurements(project.scheduler, pairs.request, journal, progress)
        found = bisect(project.git, probes, start, good, bad, progress)
        add_rechecks(folder, (each.as_recheck(environment.name) for each in found.to_keep))
        journal.discard()
    return found
