"""List the commits at which a benchmark's results stepped."""

import argparse
import json
from pathlib import Path

from kernelwatch.commands.common import warn
from kernelwatch.errors import UsageError
from kernelwatch.git.history import Mainline
from kernelwatch.judge.changes import find_changes
from kernelwatch.report.changes import Timeline, as_json, as_text
from kernelwatch.store.history import History, read_histories
from kernelwatch.store.history_evidence import EvidenceLookup
from kernelwatch.store.locations import Locations, find_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--results",
        type=Path,
        metavar="DIR",
        help="an asv results folder (default: results_dir of ./asv.conf.json)",
    )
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


def run(args: argparse.Namespace) -> int:
    project = find_project(args.results)
    if not project.results.is_dir():
        raise UsageError(f"{project.results} is not a folder; `asv run` writes the results")
    histories, problems = read_histories(project.results)
    warn(problems)
    if not any(history.series for history in histories):
        raise UsageError(f"{project.results} holds no readable asv results")

    mainline = _mainline(args, project, histories) if args.order == "history" else None
    evidence = EvidenceLookup()
    timelines = []
    for history in histories:
        ranks = _ranks(history, mainline, args.order)
        ordered = history if ranks is None else history.reordered(ranks)
        changes = find_changes(ordered, evidence.hardware_changed)
        if mainline and ranks:
            timelines.append(Timeline(ordered, changes, mainline.branch, ranks, mainline.commits))
        else:
            timelines.append(Timeline(ordered, changes, "run time" if ranks else "date"))

    if args.json:
        output = json.dumps(as_json(timelines), indent=2, allow_nan=False)
    else:
        output = as_text(timelines, evidence)
    warn(evidence.problems.values())
    print(output)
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


def _ranks(history: History, mainline: Mainline | None, order: str) -> dict[str, int] | None:
    """None leaves the runs in date order."""
    if order == "measured":
        runs = sorted(history.runs, key=lambda run: run.started_at or run.date)
        return {run.commit: rank for rank, run in enumerate(runs)}
    ranks = mainline.ranks(history.runs) if mainline else None
    if mainline and ranks and len(ranks) < len(history.runs):
        warn(
            [
                f"{history.machine}, {history.environment}: left out "
                f"{len(history.runs) - len(ranks)} of {len(history.runs)} results, whose commits "
                f"are not on {mainline.branch}; --order date takes them all"
            ]
        )
    return ranks or None
