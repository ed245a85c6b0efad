"""Failures that come and go."""

import pytest

SUITE = """
import os, toy

def track_cost():
    with open("{ASV_CONF_DIR}/notes/{ASV_COMMIT}".format(**os.environ), "a") as log:
        process = log.tell()
        log.write("x")
    if toy.fails(process):
        raise toy.ERROR
    return toy.COST
"""


def package(fails, cost=1, error="OSError"):
    return f"COST, ERROR, fails = {cost}, {error}, lambda process: {fails}"


@pytest.mark.parametrize(
    ("base", "head", "verdict", "exit_code"),
    [
        (package(False), package("process == 0"), "flaky", 1),
        (package(False), package("process % 2"), "flaky", 1),
        (package("process % 2"), package("process % 3 == 0"), "flaky", 0),
        # BASE shows it only long after the three rounds that its time needs.
        (package("process == 20"), package("process == 1"), "flaky", 0),
        # HEAD's first three tries all fail, but BASE has shown that this can be chance.
        (package("process == 1"), package("process < 5"), "flaky", 0),
        (package("process % 2"), package("process % 2", error="KeyError"), "flaky", 1),
        (package("process % 2"), package("process % 2", cost=2), "slower", 1),
        (package("process == 0"), package(False, cost=2), "slower", 1),
        (package("process % 2"), package(False), "same", 0),
        (package("process % 2"), package(True), "failing", 1),
        (package(True), package("process % 2"), "flaky", 0),
    ],
)
def test_a_flaky_failure_blocks_only_if_base_lacks_it(start, base, head, verdict, exit_code):
    project = start(SUITE, base)
    project.commit("Change", {"src/toy/__init__.py": head})
    report = project.gate("HEAD~1", "HEAD", expect=exit_code)
    assert [case["verdict"] for case in report["cases"]] == [verdict]
    if verdict == "flaky":
        assert "b.track_cost: flaky\n    failed in " in report["output"]


def test_a_failure_is_tried_again_in_fresh_processes(start):
    suite = "import os, toy\ndef track_it():\n    return toy.run(os.getpid())"
    project = start(suite, "run = lambda pid: 1")
    project.host = None
    log = project.root / "notes" / "pids"
    project.commit(
        "Fails",
        {"src/toy/__init__.py": f"run = lambda pid: print(pid, file=open({str(log)!r}, 'a'))"},
    )
    project.gate("HEAD~1", "HEAD", expect=1)
    assert len(set(log.read_text().split())) == 3


@pytest.mark.parametrize("command", [("asv", "run"), ("kernelwatch", "catch-up")])
def test_a_history_tries_a_failure_again_and_says_so(start, command):
    project = start(SUITE, package("process == 3", cost=7), rounds=5)
    output, commit = project.run(*command), project.git("rev-parse", "HEAD")
    assert "b.track_cost is flaky: 1 of its 6 processes failed (OSError)" in " ".join(
        output.split()
    )
    record = project.evidence(commit)["b.track_cost",]
    assert (record.values["value"], record.retried) == ([7] * 5, ("OSError",))
    assert project.values(commit)["b.track_cost",] == 7


def test_a_history_stores_no_time_for_a_kernel_that_is_wrong_now_and_then(start):
    checked = """
class K:
    def track_it(self):
        return 1
    def check(self):
        cost()
"""
    project = start(SUITE.replace("track_cost", "cost") + checked, package("process == 1"))
    assert "wrong output" in project.asv("run", expect=2)
    assert project.values(project.git("rev-parse", "HEAD"))["b.K.track_it",] is None


def test_an_interrupt_between_a_failure_and_its_retry_stores_no_failure(start):
    interrupt = "def interrupt():\n    raise KeyboardInterrupt\n"
    project = start(SUITE, interrupt + package("process == 1 or process == 2 and interrupt()"))
    assert "Interrupted" in project.asv("run", expect=1)
    assert project.values(project.git("rev-parse", "HEAD"))["b.track_cost",] == 1
