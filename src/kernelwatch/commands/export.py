"""Write stored results as CSV."""

import argparse
import io
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernelwatch.commands.common import compiled, warn
from kernelwatch.errors import UsageError
from kernelwatch.git.history import commit_named
from kernelwatch.report.csv.cells import Cell, write_csv
from kernelwatch.report.csv.liger import liger_rows
from kernelwatch.report.csv.tidy import Selection, tidy_rows
from kernelwatch.report.names import case_name
from kernelwatch.store.history import History, read_histories
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.locations import Locations, find_project
from kernelwatch.store.methods import Track, methods_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        choices=["tidy", "liger"],
        default="tidy",
        help="a row per commit, case and metric, or Liger-Kernel's columns (default: tidy)",
    )
    add("--output", "-o", type=Path, metavar="FILE", help="default: standard output")
    add(
        "--results",
        type=Path,
        metavar="DIR",
        help="an asv results folder (default: results_dir of ./asv.conf.json)",
    )
    add("--bench", "-b", metavar="REGEX", action="append", default=[], help="only these cases")
    add("--machine", "-m", metavar="NAME", help="only this machine")
    add(
        "--commit",
        metavar="NAME",
        action="append",
        default=[],
        help="only these commits (default: all for tidy, and each benchmark's latest for liger)",
    )
    add("--x", metavar="PARAMETER", help="liger's x axis (default: the likeliest problem size)")


def run(args: argparse.Namespace) -> int:
    patterns = compiled(args.bench, "--bench")
    if args.x and args.format != "liger":
        raise UsageError("--x belongs to --format liger")
    project = find_project(args.results)
    histories = _histories(project, args.machine)
    commits = {_commit(name, project, histories) for name in args.commit}
    latest_only = args.format == "liger" and not commits
    if latest_only:
        histories = _on_the_branch(project, histories)
    selections = list(_select(histories, patterns, commits, latest_only))
    if args.x and selections and not any(args.x in s.method.param_names for s in selections):
        raise UsageError(f"no exported benchmark has the parameter {args.x}")

    evidence = EvidenceLookup()
    is_liger = args.format == "liger"
    rows = liger_rows(selections, evidence, args.x) if is_liger else tidy_rows(selections)
    header, first = next(rows), next(rows, None)
    if first is None:
        raise UsageError("no result matches")
    _write(itertools.chain([header, first], rows), args.output)
    warn(evidence.problems.values())
    return 0


def _histories(project: Locations, machine: str | None) -> list[History]:
    if not project.results.is_dir():
        raise UsageError(f"{project.results} is not a folder; `asv run` writes the results")
    histories, problems = read_histories(project.results, details=True)
    warn(problems)
    if not histories:
        raise UsageError(f"{project.results} holds no readable asv results")
    names = sorted({history.machine for history in histories})
    if machine is not None and machine not in names:
        raise UsageError(f"no results of the machine {machine}; there are {', '.join(names)}")
    return [history for history in histories if machine in (None, history.machine)]


def _commit(name: str, project: Locations, histories: list[History]) -> str:
    """By any name that git knows or, without the repository, by the start of its hash."""
    measured = {run.commit for history in histories for run in history.runs}
    named = (commit_named(folder, name) for folder in (*project.repositories, Path()))
    start = next(filter(None, named), name)
    matches = [commit for commit in measured if commit.startswith(start)]
    if len(matches) != 1:
        raise UsageError(
            f"{name} names {'several commits' if matches else 'no commit'} with results"
        )
    return matches[0]


def _on_the_branch(project: Locations, histories: list[History]) -> list[History]:
    mainline = project.mainline(histories)
    ranked = ((each, mainline.ranks(each.runs) if mainline else None) for each in histories)
    return [history.reordered(ranks) if ranks else history for history, ranks in ranked]


def _select(
    histories: list[History], patterns: list[re.Pattern[str]], commits: set[str], latest_only: bool
) -> Iterator[Selection]:
    def is_wanted(track: Track) -> bool:
        names = track.benchmark.name, track.benchmark.method
        cases = [case_name(name, track.params) for name in names]
        return not patterns or any(each.search(case) for each in patterns for case in cases)

    for history in histories:
        for method in methods_of(history):
            runs = [i for i in method.measured if not commits or history.runs[i].commit in commits]
            tracks = list(filter(is_wanted, method.tracks))
            if runs and tracks:
                yield Selection(history, method, tracks, runs[-1:] if latest_only else runs)


def _write(rows: Iterable[Sequence[Cell]], path: Path | None) -> None:
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
        write_csv(rows, sys.stdout)
        return
    try:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            write_csv(rows, file)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
