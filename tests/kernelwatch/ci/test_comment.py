import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

import kernelwatch
from kernelwatch.ci.github.comment import MARKER

COMMIT = "a" * 40
BOT = "github-actions[bot]"
WORKFLOW_RUN = {
    "head_repository": {"owner": {"login": "fork"}},
    "head_branch": "fix/a&b #1",
    "head_sha": COMMIT,
    "html_url": "https://example.com/runs/5",
    "conclusion": "success",
    "pull_requests": [],
}


class MockGitHub(HTTPServer):
    """One repository, whose pull request 7 comes from a fork."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.head, self.login, self.comments = COMMIT, BOT, []
        self.answers_to_lose, self.read_only = 0, False

    def add(self, login, body):
        comment = {"id": len(self.comments), "user": {"login": login}, "body": body, "html_url": ""}
        self.comments.append(comment)
        return comment

    def answer(self, method, path, query, body):
        if method != "GET" and self.read_only:
            return 403, {"message": "Resource not accessible by integration"}
        if len(body) > 65_536:
            return 422, {"message": "Body is too long"}
        match method, path.removeprefix("/repos/us/toy").strip("/").split("/"):
            case "GET", ["user"]:
                return (403, {}) if self.login == BOT else (200, {"login": self.login})
            case "GET", ["pulls"]:
                is_ours = (query["head"], query["state"]) == ("fork:fix/a&b #1", "open")
                return 200, [{"number": 7, "head": {"sha": self.head}}] * is_ours
            case "GET", ["issues", "7", "comments"]:
                size, page = int(query["per_page"]), int(query["page"])
                return 200, self.comments[(page - 1) * size : page * size]
            case "POST", ["issues", "7", "comments"]:
                comment = self.add(self.login, body)
                self.answers_to_lose -= 1
                return (502, {}) if self.answers_to_lose >= 0 else (201, comment)
            case "PATCH", ["issues", "comments", number]:
                self.comments[int(number)]["body"] = body
                return 200, self.comments[int(number)]
        return 404, {}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, answer = 401, {"message": "Bad credentials"}
        if self.headers["Authorization"] == "Bearer test-token":
            query, body = dict(parse_qsl(url.query)), payload.get("body", "")
            status, answer = self.server.answer(self.command, url.path, query, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = respond


@pytest.fixture
def github():
    with MockGitHub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def comment(github, tmp_path):
    folder = tmp_path / "reports"
    folder.mkdir()

    def run(reports, event=None, expect=0, **environ):
        for name, text in reports.items():
            (folder / name).write_text(text, encoding="utf-8")
        (tmp_path / "event.json").write_text(json.dumps(event or {"workflow_run": WORKFLOW_RUN}))
        environ = {
            "PYTHONPATH": str(Path(kernelwatch.__file__).parents[1]),
            "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
            "GITHUB_REPOSITORY": "us/toy",
            "GITHUB_TOKEN": "test-token",
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            **environ,
        }
        # Without site-packages, as in the workflow.
        command = [sys.executable, "-S", "-m", "kernelwatch", "comment", folder]
        done = subprocess.run(command, env=environ, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("login", [BOT, "maintainer"])
def test_one_comment_is_updated_in_place_and_nobody_elses(github, comment, login):
    github.login = login
    for _ in range(120):
        github.add("visitor", f"{MARKER} copied")
    github.add(login, "Another workflow's comment")
    comment({"h100.md": "Failed: slower", "l4.md": "Passed on the L4", "l4.json": "not posted"})
    comment({"h100.md": "Passed on the H100"})

    *others, ours = (each["body"] for each in github.comments)
    assert others == [f"{MARKER} copied"] * 120 + ["Another workflow's comment"]
    assert ours.endswith(
        f"{COMMIT}.\n\n## `h100`\n\nPassed on the H100\n\n## `l4`\n\nPassed on the L4"
    )


def test_a_report_on_an_earlier_commit_is_not_posted(github, comment):
    github.head = "b" * 40
    assert "nothing was posted" in comment({"h100.md": "Passed"})
    assert not github.comments


def test_a_run_without_reports_replaces_an_earlier_pass(github, comment):
    github.add(BOT, f"{MARKER} Passed")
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
    github.answers_to_lose = 1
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
