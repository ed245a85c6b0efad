"""List the commits at which a benchmark's results stepped."""

import argparse

from kernelwatch.commands.history_arguments import add_history_arguments, timelines_of
from kernelwatch.report.changes import as_json, as_text
from kernelwatch.report.terminal import show, show_json
from kernelwatch.store.history import without_cycle_collection
from kernelwatch.store.locations import find_project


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
