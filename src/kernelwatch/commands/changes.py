"""List the commits at which a benchmark's results stepped."""

import argparse
from pathlib import Path

from kernelwatch.commands.common import add_results_argument
from kernelwatch.errors import UsageError
from kernelwatch.git.history import Mainline
from kernelwatch.judge.changes import find_changes
from kernelwatch.report.changes import Timeline, as_json, as_text
from kernelwatch.report.terminal import show, show_json, warn
from kernelwatch.store.history import History, without_cycle_collection
from kernelwatch.store.locations import Locations, find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_argument(parser)
    parser.add_argument("--json", action="store_true", help="print every step as JSON")
    parser.add_argument(
        "--repo",
        type=Path,
        metavar="DIR",
        help="the measured project's git repository (default: found from the configuration, "
        "the results folder or the current folder)",
    )
    parser.add_argument(
        "--branch", help="the branch to follow (default: the first of the configured branches)"
    )
    parser.add_argument(
        "--order",
        choices=["history", "date", "measured"],
        default="history",
        help="order commits by git history, by author date, or by when they were measured "
        "(default: history, and date without a repository)",
    )


@without_cycle_collection()
def run(args: argparse.Namespace) -> int:
    project = find_project(args.results)
    histories = project.histories(warn)
    mainline = _mainline(args, project, histories) if args.order == "history" else None
    timelines = []
    for history in histories:
        positions = _positions(history, mainline, args.order)
        ordered = history if positions is None else history.reordered(positions)
        changes = find_changes(ordered, project.settings)
        if mainline and positions:
            timelines.append(
                Timeline(ordered, changes, mainline.branch, positions, mainline.commits)
            )
        else:
            timelines.append(Timeline(ordered, changes, "run time" if positions else "date"))

    if args.json:
        show_json(as_json(timelines))
    else:
        show(as_text(timelines))
    return 0


def _mainline(
    args: argparse.Namespace, project: Locations, histories: list[History]
) -> Mainline | None:
    mainline = project.mainline(histories, args.repo, args.branch)
    if mainline is None and (args.repo or args.branch):
        wanted = f"the branch {args.branch} and " if args.branch else ""
        place = args.repo or "this folder"
        raise UsageError(f"no git repository at {place} has {wanted}any of the measured commits")
    return mainline


def _positions(history: History, mainline: Mainline | None, order: str) -> dict[str, int] | None:
    """None leaves the results in date order."""
    if order == "measured":
        results = sorted(history.results, key=lambda result: result.started_at or result.date)
        return {result.commit: position for position, result in enumerate(results)}
    positions = mainline.positions(history.dates) if mainline else None
    if mainline and positions and len(positions) < len(history.results):
        warn(
            f"{history.machine}, {history.environment}: left out "
            f"{len(history.results) - len(positions)} of {len(history.results)} results, whose "
            f"commits are not on {mainline.branch}; --order date takes them all"
        )
    return positions or None
