"""Show what changed in the kernels of one case between two sides.

Exit 0: it looked, whatever it found. 2: it could not look.

The JSON has `summary`, `notes`, both sides' `evidence`, the `launches` in pairs, and `kernels`.
"""

import argparse
from pathlib import Path

from kernelwatch.commands.common import add_project_arguments, report_files, write_reports
from kernelwatch.commands.sides import add_side_arguments, ended_like_an_interrupt, open_sides
from kernelwatch.explain.json_report import as_json
from kernelwatch.explain.page import as_html
from kernelwatch.explain.procedure import explained
from kernelwatch.explain.text import as_text
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.report.progress import Progress
from kernelwatch.report.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_side_arguments(parser)
    add("--bench", "-b", metavar="CASE", action="append", required=True, help="the case")
    add("--counters", action="store_true", help="add Nsight Compute's figures, which needs ncu")
    add("--html", metavar="FILE", type=Path, help="write all of it as one page")
    add("--json", metavar="FILE", type=Path, help="write all of it as JSON")
    add_project_arguments(parser)


def run(args: argparse.Namespace) -> int:
    files = report_files((args.html, as_html), (args.json, as_json))
    bench = CasePatterns(args.bench, "--bench")
    with (
        ended_like_an_interrupt(),
        Progress() as progress,
        open_sides(args, progress, progress.say) as (project, pair),
        # The source lines are read from each side's files, which last only as long as this.
        explained(project, pair, bench, args.counters, progress) as found,
    ):
        show(as_text(found))
        write_reports(files, found)
    return 0
