"""The arguments that tell `changes` and `triage` which history to read."""

import argparse
from pathlib import Path

from kernelwatch.commands.common import add_results_argument
from kernelwatch.report.terminal import warn
from kernelwatch.report.timelines import Timeline, read_timelines
from kernelwatch.store.locations import Locations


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
