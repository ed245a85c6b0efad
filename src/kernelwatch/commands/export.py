"""Write stored results as CSV. Exit 2 if none matches.

tidy has the columns machine, environment, commit, date, benchmark, metric, param_NAME for each
parameter, status, value, unit, q25, q75 and version. A failed case has no value, and a skipped one
no row. Text that a spreadsheet would run as a formula gets a leading apostrophe.

liger has Liger-Kernel's columns. metric_name and metric_unit are speed in ms or memory in MB of
2^20 bytes. kernel_operation_mode is forward, backward or full, from a parameter or the benchmark's
name. x_name, x_label and x_value describe --x, and extra_benchmark_config_str the other
parameters. y_value_20 and y_value_80 are percentiles of the rounds. liger_version is the commit.
"""

import argparse
import codecs
import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernelwatch.commands.common import add_results_argument
from kernelwatch.errors import UsageError, writing
from kernelwatch.git.command import Git
from kernelwatch.git.history import commit_named
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.report.csv.cells import Cell, write_csv
from kernelwatch.report.csv.liger import liger_rows
from kernelwatch.report.csv.tidy import Selection, tidy_rows
from kernelwatch.report.terminal import warn
from kernelwatch.store.families import families_of
from kernelwatch.store.files import replacing_file
from kernelwatch.store.history import History
from kernelwatch.store.locations import Locations, find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a row per commit, case and metric, or Liger-Kernel's columns (default: tidy)"
    add("--format", choices=["tidy", "liger"], default="tidy", help=about)
    add("--output", "-o", type=Path, metavar="FILE", help="default: standard output")
    add_results_argument(parser)
    add("--bench", "-b", metavar="CASE", action="append", default=[], help="only these cases")
    add("--machine", "-m", metavar="NAME", help="only this machine")
    about = "only these commits (default: all for tidy, and each benchmark's latest for liger)"
    add("--commit", metavar="NAME", action="append", default=[], help=about)
    add("--x", metavar="PARAMETER", help="liger's x axis (default: the likeliest problem size)")


def run(args: argparse.Namespace) -> int:
    patterns, is_liger = CasePatterns(args.bench, "--bench"), args.format == "liger"
    if args.x and not is_liger:
        raise UsageError("--x belongs to --format liger")
    project = find_project(args.results)
    histories = _histories(project, args.machine)
    commits = {_commit(name, project, histories) for name in args.commit}
    latest_only = is_liger and not commits
    if latest_only:
        histories = _on_the_branch(project, histories)
    selections = list(_select(histories, patterns, commits, latest_only))
    if args.x and selections and not any(args.x in s.family.param_names for s in selections):
        raise UsageError(f"no exported benchmark has the parameter {args.x}")

    rows = liger_rows(selections, args.x) if is_liger else tidy_rows(selections)
    header, first = next(rows), next(rows, None)
    if first is None:
        raise UsageError("no result matches")
    _write(itertools.chain([header, first], rows), args.output)
    return 0


def _histories(project: Locations, machine: str | None) -> list[History]:
    histories = project.histories(warn, quartiles=True)
    names = sorted({history.machine for history in histories})
    if machine is not None and machine not in names:
        raise UsageError(f"no results of the machine {machine}; there are {', '.join(names)}")
    return [history for history in histories if machine in (None, history.machine)]


def _commit(name: str, project: Locations, histories: list[History]) -> str:
    """Resolves any name that git knows or, without the repository, the start of a hash."""
    measured = {commit for history in histories for commit in history.dates}
    named = (commit_named(Git(folder), name) for folder in (*project.repositories, Path()))
    start = next(filter(None, named), name)
    matches = [commit for commit in measured if commit.startswith(start)]
    if len(matches) != 1:
        what = "several commits" if matches else "no commit"
        raise UsageError(f"{name} names {what} with results")
    return matches[0]


def _on_the_branch(project: Locations, histories: list[History]) -> list[History]:
    mainline = project.mainline(histories)
    placed = ((h, mainline.positions(h.dates, h.trees) if mainline else None) for h in histories)
    return [history.reordered(order) if order else history for history, order in placed]


def _select(
    histories: list[History], patterns: CasePatterns, commits: set[str], latest_only: bool
) -> Iterator[Selection]:
    for history in histories:
        for family in families_of(history):
            results = [
                i for i in family.measured if not commits or history.results[i].commit in commits
            ]
            tracks = [t for t in family.tracks if not patterns or patterns.matches(t.series)]
            if results and tracks:
                yield Selection(history, family, tracks, results[-1:] if latest_only else results)


def _write(rows: Iterable[Sequence[Cell]], path: Path | None) -> None:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
        write_csv(rows, sys.stdout)
        return
    with writing(path), replacing_file(path) as file:
        write_csv(rows, codecs.getwriter("utf-8")(file, "replace"))
