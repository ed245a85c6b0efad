"""List the commits at which results changed, newest first. It reads any asv results folder.

Exit 0, whatever it finds. 2: there is nothing to read.

The JSON has an object for each change and series, except for moves that are no commit's doing:
  machine, environment, benchmark, params   name the series
  before, after  the last commit without the change, and the first with it
  ratio, worse   new level over old (null for a failure, other outputs or a step up from zero)
  status         confirmed or suspected
  state          open, accepted, noise or fixed; null if it is no regression
  kind           failure, output or drift; a step has no such key
  differences    a text for each output that changed
"""

import argparse
from pathlib import Path

from kernelwatch.commands.common import add_results_argument
from kernelwatch.report.changes import as_json, as_text
from kernelwatch.report.terminal import show, show_json, warn
from kernelwatch.report.timelines import Timeline, read_timelines
from kernelwatch.store.history import without_cycle_collection
from kernelwatch.store.locations import Locations, find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--open", action="store_true", help="list only the confirmed regressions that are open")
    add("--json", action="store_true", help="print every step as JSON")
    add_history_arguments(parser)


@without_cycle_collection()
def run(args: argparse.Namespace) -> int:
    timelines = timelines_of(find_project(args.results), args)
    if args.json:
        show_json(as_json(timelines, args.open))
    else:
        show(as_text(timelines, args.open))
    return 0


def add_history_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_results_argument(parser)
    about = (
        "the measured project's git repository (default: found from the configuration, "
        "the results folder or the current folder)"
    )
    add("--repo", type=Path, metavar="DIR", help=about)
    add("--branch", help="the branch to follow (default: the first of the configured branches)")
    about = (
        "order commits by git history, by author date, or by when they were measured "
        "(default: history, and date without a repository)"
    )
    add("--order", choices=["history", "date", "measured"], default="history", help=about)


def timelines_of(project: Locations, args: argparse.Namespace) -> list[Timeline]:
    return read_timelines(project, warn, args.repo, args.branch, args.order)
