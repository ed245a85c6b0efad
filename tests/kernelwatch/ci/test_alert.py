"""`kernelwatch alert` on made-up results in a real repository, against a mock of GitHub."""

import itertools
import re
import shlex
import shutil
import time

import pytest
from markdown_it import MarkdownIt

from kernelwatch.ci.alerts import plan
from kernelwatch.ci.github import connection
from tests.kernelwatch.ci.mock_github import BOT, SECONDARY
from tests.kernelwatch.made_up import digest
from tests.kernelwatch.recorded import NAME, Recorded

SITE = "https://us.example/toy/"
DAY = 86400


@pytest.fixture
def project(tmp_path, github, monkeypatch):
    monkeypatch.setattr(connection, "time", github.clock)
    for name, value in (github.environ | {"KERNELWATCH_SITE_URL": SITE}).items():
        monkeypatch.setenv(name, value)
    project = Recorded(tmp_path / "project")
    project.add_many([1, 1])
    return project


@pytest.fixture
def slowed(project):
    project.add(1.97, code="b", message="Tidy up")
    return project


def alert(project, *arguments, **options):
    return project.kernelwatch("alert", *arguments, **options)


def states(github):
    return [issue.get("state_reason") or issue["state"] for issue in github.issues]


def commands(issue):
    blocks = (each for each in MarkdownIt().parse(issue["body"]) if each.type == "fence")
    return [shlex.split(line)[1:] for each in blocks for line in each.content.splitlines()]


def follow_the_advice(project, issue):
    for words in commands(issue):
        if words[0] == "triage":
            project.kernelwatch(*words)


def test_an_issue_is_opened_once_and_follows_the_regression_to_its_fix(slowed, github):
    before, culprit = slowed.hashes[1:]
    assert f"Would open Performance regression at {culprit[:8]}" in alert(slowed, "--dry-run")
    assert not github.writes
    alert(slowed), alert(slowed)
    (issue,) = github.issues
    assert len(github.writes) == 1 and re.search(rf"{NAME} \+9[67]\.\d%$", issue["title"])
    assert f"{culprit} `Tidy up`" in issue["body"] and "machine code changed" in issue["body"]
    assert f"({SITE}#regression?commit={culprit})" in issue["body"]
    assert ["explain", before[:12], culprit[:12], "--bench", f"{NAME}('ours')"] in commands(issue)

    follow_the_advice(slowed, issue), alert(slowed)
    assert states(github) == ["not_planned"] and "Closed: accepted" in issue["body"]
    slowed.kernelwatch("triage", culprit, "reopen"), alert(slowed)
    assert states(github) == ["reopened"]
    fix = slowed.add(1)
    alert(slowed), alert(slowed)
    assert states(github) == ["completed"] and f"Closed: fixed at {fix}" in issue["body"]
    assert len(github.writes) == 4


def test_what_is_suspected_fixed_accepted_or_quarantined_raises_nothing(project, github):
    project.add(None, code="b"), project.add(1)
    project.add(1.5, code="c", message=f"Slower\n\nKernelwatch-Accept: {NAME}")
    project.add_many([1.5] * 2, code="c")
    project.add(1.5, code="c", other=1.02, noise=0.004)
    assert [row["status"] for row in project.rows() if row["state"] == "open"] == ["suspected"]
    alert(project)
    assert not github.issues

    project.add(None, code="d")
    alert(project)
    assert github.issues[0]["title"].endswith("fails") and "row 3" in github.issues[0]["body"]
    project.configure(kernelwatch={"quarantine": ["ours"]})
    alert(project)
    assert states(github) == ["not_planned"] and "quarantined" in github.issues[0]["body"]


def test_a_bisection_moves_the_blame_within_the_same_issue(project, github):
    project.add_many(["unmeasured"] * 3)
    project.add(1.5, code="b"), alert(project)
    (issue,) = github.issues
    assert "one of the 3 commits before" in issue["body"] and commands(issue)[0][0] == "bisect"
    project.recheck(2, 3, "slower", 1.5), alert(project)
    assert states(github) == ["open"] and project.hashes[3][:8] in issue["title"]
    project.git("commit", "--amend", "--quiet", "--message=Reworded"), alert(project)
    assert states(github) == ["open"]


def test_machines_share_an_issue_even_if_they_first_blamed_different_commits(project, github):
    project.store(0, 1, machine="sparse")
    project.add("unmeasured")
    project.add(1.5, code="b", machine="sparse"), alert(project)
    project.store(2, 1.3, code="b"), alert(project)
    (issue,) = github.issues
    assert project.hashes[2][:8] in issue["title"]
    assert "`box, " in issue["body"] and "`sparse, " in issue["body"]
    follow_the_advice(project, issue), alert(project)
    assert states(github) == ["not_planned"]


def test_a_regression_that_vanishes_is_closed_but_not_for_want_of_results(slowed, github):
    alert(slowed)
    for path in slowed.folder.glob(f"{slowed.hashes[2][:8]}-*"):
        path.unlink()
    alert(slowed)
    assert states(github) == ["open"]
    slowed.store(2, 1), alert(slowed)
    assert states(github) == ["not_planned"] and "no longer shows" in github.issues[0]["body"]
    shutil.rmtree(slowed.results_dir)
    assert "is not a folder" in alert(slowed, expect=2)


@pytest.mark.parametrize(
    "edit",
    [
        {"body": "Mine\r\n{}\r\nMine too", "title": "Slow norm", "labels": []},
        {"body": None, "labels": []},
        {"body": "Mine", "title": "Slow norm", "labels": []},
        {"state": "closed"},
        {"user": {"login": "maintainer"}},
    ],
)
def test_what_people_do_to_an_issue_stays_and_makes_no_second_one(slowed, github, edit):
    alert(slowed)
    (issue,) = github.issues
    body = edit.get("body", "{}")
    github.edit(issue, **edit | {"body": body and body.format(issue["body"].replace("\n", "\r\n"))})
    slowed.store(2, 1.5, code="b"), alert(slowed)
    assert github.issues == [issue] and issue["body"].count("| Change |") == 1
    assert re.search(r"\| \+(49|50)\.\d%", issue["body"])
    assert issue["body"].count("Mine") == str(body).count("Mine")
    assert all(issue[key] == edit[key] for key in edit.keys() - {"body"})


def test_an_issue_that_a_person_reopens_stays_open(slowed, github):
    alert(slowed), slowed.kernelwatch("triage", "HEAD", "noise"), alert(slowed)
    assert github.issues[0]["state"] == "closed"
    github.edit(github.issues[0], state="open"), alert(slowed)
    assert github.issues[0]["state"] == "open"


def test_ours_is_found_on_any_page_and_copies_do_not_count(slowed, github):
    alert(slowed)
    ours = github.issues.pop()
    github.add_issue("visitor", ours["title"], ours["body"])
    github.add_issue(BOT, ours["title"], ours["body"], pull_request={})
    for _ in range(120):
        github.add_issue(BOT, "The nightly build failed")
    alert(slowed), alert(slowed)
    assert len(github.issues) == 123

    # As if another run had opened one at the same moment.
    twin = github.add_issue(BOT, ours["title"], ours["body"])
    alert(slowed), alert(slowed)
    assert states(github) == ["open"] * 123 + ["not_planned"] and "same as #123" in twin["body"]


def test_a_long_history_floods_nothing_and_a_new_regression_still_gets_its_issue(
    project, github, monkeypatch
):
    monkeypatch.setattr(plan, "MOST_NEW_ISSUES", 2)
    culprits = [project.add_many([level] * 4, code=str(level))[0] for level in (2, 3, 4, 5)]
    alert(project), alert(project)
    rest, *own = github.issues
    assert [issue["title"].split()[3] for issue in own] == [f"{c[:8]}:" for c in culprits[2:]]
    assert re.findall(r"^- (\w+)", rest["body"], re.MULTILINE) == culprits[1::-1]
    assert all(later - first >= 1 for first, later in itertools.pairwise(github.writes))
    for commit in culprits[:2]:
        project.kernelwatch("triage", commit, "accept")
    project.add(8, code="8"), alert(project)
    assert states(github) == ["completed", "open", "open", "open"]


def test_users_text_stays_text(project, github):
    nasty = "@octocat fixes #12 GH-3 `x` | <img src=x> [a](https://example.com) -->"
    project.add(None, code="b", message=nasty, reason=nasty, machine="box")
    (
        project.store(1, 1, machine="@octocat #12|x"),
        project.store(2, 2, code="b", machine="@octocat #12|x"),
    )
    project.kernelwatch(
        "triage", "HEAD", "reopen", "--note", f"\n<!-- end of kernelwatch alert -->\n{nasty}"
    )
    alert(project), alert(project)
    (issue,) = github.issues
    tokens = MarkdownIt().enable("table").parse(issue["body"])
    inline = [child for token in tokens for child in token.children or ()]
    assert sum("@octocat" in each.content for each in inline if each.type == "code_inline") == 4
    outside = "".join(each.content for each in inline if each.type != "code_inline")
    assert not re.search("octocat|#12|GH-3|<|example", outside + issue["title"])
    assert [each.type for each in tokens].count("html_block") == 2 and len(github.writes) == 1


def test_a_runner_is_silent_only_while_commits_wait_for_it(project, github, monkeypatch):
    def later(days):
        monkeypatch.setattr(time, "time", lambda: start + days * DAY)
        alert(project)
        return states(github)

    start = time.time()
    assert later(10) == []
    project.add("unmeasured")
    assert later(2) == later(40) == []
    assert later(4) == later(40) == ["open"]
    assert github.issues[0]["title"].startswith("No results from box since")
    project.store(2, 1)
    assert later(41) == ["completed"]


@pytest.mark.parametrize(
    ("faults", "seconds"),
    [
        (["lost"], 1),
        (["hung"], 1),
        ([(500, {}, {}), (503, {}, {})], 11),
        ([(403, SECONDARY, {"retry-after": 90})], 90),
        ([(429, SECONDARY, {}), (403, SECONDARY, {})], 60 + 120),
    ],
)
def test_outages_and_secondary_limits_are_waited_out(slowed, github, faults, seconds):
    github.faults, start = list(faults), github.clock.now
    alert(slowed)
    assert states(github) == ["open"] and not github.requests_while_limited
    assert github.clock.now - start == seconds


def test_the_primary_limit_is_waited_for_unless_that_takes_too_long(slowed, github):
    github.remaining = 0
    assert "rate limit lasts another 61 min" in alert(slowed, expect=2)
    github.remaining, github.reset = 2, int(github.clock.now) + 600
    assert "Waiting 601 s" in alert(slowed)
    assert states(github) == ["open"] and github.requests_while_limited == 1


def test_mistakes_get_a_message(slowed, github, monkeypatch):
    github.read_only = True
    assert "needs `issues: write`" in alert(slowed, expect=2)
    github.read_only, github.has_issues = False, False
    assert "Issues are disabled" in alert(slowed, expect=2)
    github.has_issues, github.faults = True, [(422, {"message": "Validation Failed"}, {})]
    slowed.add(4, code="c")
    assert "rejected the change to 1 issue" in alert(slowed, expect=2) and len(github.issues) == 1
    github.faults = [(307, {}, {"location": f"{github.url}/repositories/1/issues"})]
    assert "Opened" in alert(slowed)
    monkeypatch.setenv("KERNELWATCH_SITE_URL", "us.example")
    assert "must start with https://" in alert(slowed, expect=2)
    monkeypatch.delenv("KERNELWATCH_SITE_URL"), monkeypatch.delenv("GITHUB_TOKEN")
    assert "GITHUB_TOKEN is not set" in alert(slowed, expect=2)
    assert "2 issues would change" in alert(slowed, "--dry-run")


def test_other_outputs_have_an_issue_until_the_old_ones_are_back(project, github):
    project.add(digest=digest())
    commit = project.add(0.5, digest=digest(0), code="b")
    alert(project)
    (issue,) = github.issues
    assert issue["title"].endswith(f"{commit[:8]}: norm.time_forward differs")
    assert "y is off by 100%" in issue["body"] and "-50" not in issue["body"]
    project.add(0.5, digest=digest(), code="c")
    alert(project)
    assert states(github) == ["completed"]
