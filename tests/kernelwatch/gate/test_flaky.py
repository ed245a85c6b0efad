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
    log = project.root / "notes" / "pids"
    project.commit(
        "Fails",
        {"src/toy/__init__.py": f"run = lambda pid: print(pid, file=open({str(log)!r}, 'a'))"},
    )
    project.gate("HEAD~1", "HEAD", expect=1)
    assert len(set(log.read_text().split())) == 3
