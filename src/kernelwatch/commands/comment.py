"""Post the gate's reports on the pull request that a GitHub Actions event is about.

It needs GITHUB_TOKEN and a pull_request or workflow_run event. It keeps one comment up to date,
shortened to GitHub's limit, and posts nothing if the pull request has moved on.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

from kernelwatch.ci.github.client import GitHub
from kernelwatch.ci.github.comment import MARKER, MOST_BYTES, comment_body
from kernelwatch.ci.github.connection import despite_outages, variable
from kernelwatch.errors import UsageError
from kernelwatch.report.terminal import show


@dataclass(frozen=True)
class _GateRun:
    """The run as GitHub describes it. A report comes from the pull request, so it has no say."""

    owner: str
    branch: str
    commit: str
    url: str
    failed: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a file from `gate --markdown`, or a folder with one *.md for each GPU"
    parser.add_argument("reports", metavar="REPORTS", type=Path, help=about)


def run(args: argparse.Namespace) -> int:
    github = GitHub("pull-requests: write")
    gate = _gate_run(Path(variable("GITHUB_EVENT_PATH")))
    body = comment_body(_read_reports(args.reports), gate.commit, gate.url, gate.failed)
    return despite_outages(lambda: _post(github, gate, body))


def _post(github: GitHub, gate: _GateRun, body: str) -> int:
    # The event lists no pull request if it comes from a fork.
    pulls = github.open_pull_requests(gate.owner, gate.branch)
    numbers = [pull["number"] for pull in pulls if pull["head"]["sha"] == gate.commit]
    for number in numbers:
        show(f"Commented: {github.put_comment(number, MARKER, body)}")
    if not numbers:
        show(f"No open pull request ends at {gate.commit[:8]} any longer, so nothing was posted")
    return 0


def _gate_run(event_path: Path) -> _GateRun:
    try:
        event = json.loads(event_path.read_bytes())
        if past := event.get("workflow_run"):
            owner = past["head_repository"]["owner"]["login"]
            failed = past["conclusion"] == "failure"
            return _GateRun(owner, past["head_branch"], past["head_sha"], past["html_url"], failed)
        head = event["pull_request"]["head"]
        url = f"{event['repository']['html_url']}/actions/runs/{variable('GITHUB_RUN_ID')}"
        return _GateRun(head["repo"]["owner"]["login"], head["ref"], head["sha"], url, failed=False)
    except OSError as error:
        raise UsageError(f"cannot read {event_path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{event_path} is no pull_request or workflow_run event") from error


def _read_reports(path: Path) -> dict[str, str]:
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    reports = {}
    for file in path.glob("*.md") if path.is_dir() else [path]:
        # A link could make a comment of any file that this job can read.
        if file.is_file() and not file.is_symlink():
            with file.open("rb") as content:
                reports[file.stem] = content.read(2 * MOST_BYTES).decode(errors="replace")
    return reports
