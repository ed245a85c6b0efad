"""Keep one GitHub issue for each commit with a confirmed regression, and for a silent runner.

It reads the results folder, so run `kernelwatch results fetch` first. It needs GITHUB_API_URL,
GITHUB_REPOSITORY and GITHUB_TOKEN, except in a dry run, and links to KERNELWATCH_SITE_URL.

Exit 0: the issues are up to date, whatever they say. 2: they could not be brought up to date.
"""

import argparse
import os
import textwrap
import time

from kernelwatch.ci.alerts.edits import LABEL, Edit
from kernelwatch.ci.alerts.plan import IssuePlan
from kernelwatch.ci.github.client import VARIABLES, GitHub
from kernelwatch.ci.github.connection import Refused, despite_outages
from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.model.units import counted
from kernelwatch.report.terminal import show, warn
from kernelwatch.report.timelines import Timeline, read_timelines
from kernelwatch.store.history import without_cycle_collection
from kernelwatch.store.locations import find_project

_SITE = "KERNELWATCH_SITE_URL"
_INVALID = 422


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show it, and write nothing")


@without_cycle_collection()
def run(args: argparse.Namespace) -> int:
    is_offline = args.dry_run and not all(map(os.environ.get, VARIABLES))
    github = None if is_offline else GitHub("issues: write")
    site = os.environ.get(_SITE, "").strip()
    if site and not site.startswith(("https://", "http://")):
        raise UsageError(f"{_SITE} must start with https://, got {site!r}")
    plan = IssuePlan(_timelines(), site, time.time())
    if github is None:
        show(f"Without {', '.join(VARIABLES)}, this takes it that no issue exists yet.")
        _show(plan.edits([], str))
        return 0

    def edits() -> list[Edit]:
        return plan.edits(github.own_issues(LABEL), github.first_title)

    if args.dry_run:
        _show(despite_outages(edits))
    else:
        despite_outages(lambda: _make(edits(), github))
    return 0


def _timelines() -> list[Timeline]:
    project = find_project(None)
    if (git := Git(project.repositories[0])).is_shallow():
        # The states depend on what commits changed and said, so a part of them would flip issues.
        git("fetch", "--quiet", "--unshallow", "origin")
    timelines = [each for each in read_timelines(project, warn, only_pushed=True) if each.commits]
    if not timelines:
        raise UsageError("none of the measured commits is on this repository's branch")
    return timelines


def _show(edits: list[Edit]) -> None:
    for edit in edits:
        show(f"{edit.intent}\n\n{textwrap.indent(edit.text, '    ')}\n")
    show(f"Dry run: {counted(len(edits), 'issue')} would change")


def _make(edits: list[Edit], github: GitHub) -> None:
    rejected = 0
    for edit in edits:
        try:
            show(edit.make(github))
        except Refused as refusal:
            if refusal.status != _INVALID:
                raise
            # Such as a text that people have made too long. It must not hold up the others.
            warn(str(refusal))
            rejected += 1
    if rejected:
        raise UsageError(f"GitHub rejected the change to {counted(rejected, 'issue')}")
    show("The issues are up to date")
