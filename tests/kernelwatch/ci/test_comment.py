import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import kernelwatch
from kernelwatch.ci.github import connection
from kernelwatch.ci.github.client import GitHub
from kernelwatch.ci.github.comment import MARKER
from kernelwatch.cli import main
from tests.kernelwatch.ci.mock_github import APP, BOT, COMMIT

WORKFLOW_RUN = {
    "head_repository": {"owner": {"login": "fork"}},
    "head_branch": "fix/a&b #1",
    "head_sha": COMMIT,
    "html_url": "https://example.com/runs/5",
    "conclusion": "success",
    "pull_requests": [],
}


@pytest.fixture
def comment(github, tmp_path, monkeypatch, capsys):
    folder, event_path = tmp_path / "reports", tmp_path / "event.json"
    folder.mkdir()
    event_path.write_text(json.dumps({"workflow_run": WORKFLOW_RUN}))
    monkeypatch.setattr(connection, "time", github.clock)
    for name, value in {**github.environ, "GITHUB_EVENT_PATH": str(event_path)}.items():
        monkeypatch.setenv(name, value)

    def run(reports, event=None, expect=0, **environ):
        for name, text in reports.items():
            (folder / name).write_text(text, encoding="utf-8")
        event_path.write_text(json.dumps(event or {"workflow_run": WORKFLOW_RUN}))
        with mock.patch.dict(os.environ, environ):
            code = main(["comment", str(folder)])
        output = "".join(capsys.readouterr())
        assert code == expect, output
        return output

    return run


@pytest.mark.usefixtures("comment")
def test_it_needs_no_site_packages_which_the_workflow_lacks(github, tmp_path):
    (tmp_path / "h100.md").write_text("Passed")
    command = [sys.executable, "-S", "-m", "kernelwatch", "comment", tmp_path / "h100.md"]
    source = str(Path(kernelwatch.__file__).parents[1])
    subprocess.run(command, env={**os.environ, "PYTHONPATH": source}, check=True)
    assert github.comments[0]["body"].endswith("Passed")


@pytest.mark.parametrize("login", [BOT, APP, "maintainer"])
def test_one_comment_is_updated_in_place_and_nobody_elses(github, comment, login):
    github.login = login
    for _ in range(120):
        github.add_comment("visitor", f"{MARKER} copied")
    github.add_comment(login, "Another workflow's comment")
    comment({"h100.md": "Failed: slower", "l4.md": "Passed on the L4", "l4.json": "not posted"})
    comment({"h100.md": "Passed on the H100"})

    *others, ours = (each["body"] for each in github.comments)
    assert others == [f"{MARKER} copied"] * 120 + ["Another workflow's comment"]
    assert ours.endswith(
        f"{COMMIT}.\n\n## `h100`\n\nPassed on the H100\n\n## `l4`\n\nPassed on the L4"
    )


@pytest.mark.parametrize(("login", "has_graphql"), [(APP, True), (BOT, False)])
def test_a_companys_own_server_tells_whose_token_it_is(github, comment, login, has_graphql):
    github.login, github.has_graphql = login, has_graphql
    for _ in range(2):
        comment({"h100.md": "Passed"}, GITHUB_API_URL=f"{github.url}/api/v3")
    assert len(github.comments) == 1


@pytest.mark.usefixtures("comment")
def test_an_app_finds_its_issue_after_the_label_is_removed(github):
    github.login = APP
    for login in APP, "another-app[bot]":
        github.add_issue(login, f"By {login}")
    assert [each.title for each in GitHub("issues: write").own_issues("label")] == [f"By {APP}"]


def test_a_report_on_an_earlier_commit_is_not_posted(github, comment):
    github.head = "b" * 40
    assert "nothing was posted" in comment({"h100.md": "Passed"})
    assert not github.comments


def test_a_run_without_reports_replaces_an_earlier_pass(github, comment):
    github.add_comment(BOT, f"{MARKER} Passed")
    comment({}, {"workflow_run": {**WORKFLOW_RUN, "conclusion": "failure"}})
    (only,) = github.comments
    assert only["body"].endswith("**failed**. It left no report.\n")


def test_long_reports_share_the_size_limit(github, comment):
    long = "Failed\n<details>\n" + "| 12 μs | 🐌 |\n" * 9000 + "</details>"
    comment({"a.md": long, "b.md": "Passed whole", "c.md": long})
    body = github.comments[0]["body"]
    assert 64_000 < len(body.encode()) <= 65_536
    assert body.count("Failed") == body.count("|\n\n</details>\n\nThe rest did not fit") == 2
    assert "Passed whole" in body


def test_a_lost_answer_makes_no_second_comment(github, comment):
    github.faults = ["lost"]
    assert "trying again" in comment({"h100.md": "Passed"})
    assert len(github.comments) == 1


def test_a_link_among_the_reports_is_not_followed(github, comment, tmp_path):
    (tmp_path / "private").write_text("not for the comment")
    (tmp_path / "reports/link.md").symlink_to(tmp_path / "private")
    comment({"h100.md": "Passed"})
    assert "not for the comment" not in github.comments[0]["body"]


def test_a_pull_request_event_works_too(github, comment):
    head = {"repo": {"owner": {"login": "fork"}}, "ref": "fix/a&b #1", "sha": COMMIT}
    event = {"pull_request": {"head": head}, "repository": {"html_url": "https://example.com"}}
    comment({"h100.md": "Passed"}, event, GITHUB_RUN_ID="5")
    assert "(https://example.com/actions/runs/5)" in github.comments[0]["body"]


def test_mistakes_get_a_message(github, comment):
    assert "GITHUB_TOKEN is not set" in comment({}, expect=2, GITHUB_TOKEN="")
    assert "Bad credentials" in comment({}, expect=2, GITHUB_TOKEN="expired")
    assert "is no pull_request or workflow_run event" in comment({}, {"ref": "main"}, expect=2)
    github.read_only = True
    assert "needs `pull-requests: write`" in comment({}, expect=2)
