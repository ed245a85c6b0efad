"""The gate, `asv compare`, `changes` and the site give one answer for the same numbers."""

import json

import pytest

from tests.kernelwatch.site.published import open_regressions
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import table_rows

SUITE = """
import toy

def track_cost():
    return toy.COST
"""


def history(tmp_path, *costs, **settings):
    project = WarmScratch(tmp_path, **settings)
    project.hide_torch()
    for cost in costs:
        project.commit("Cost", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": f"COST = {cost}"})
    project.asv("run", "ALL")
    return project


def is_worse(project, base, head):
    """What each of the four says of the step between two commits."""
    commit = project.git("rev-parse", head)
    steps = json.loads(project.run("kernelwatch", "changes", "--json"))
    project.asv("publish")
    with project.start("kernelwatch", "gate", base, head) as gate:
        gate.communicate()
    return {
        "gate": {0: False, 1: True}[gate.returncode],
        "compare": table_rows(project.asv("compare", base, head))["b.track_cost"][0] == "+",
        "changes": any(step["worse"] and step["after"] == commit for step in steps),
        "site": any(e["commit"]["hash"] == commit for e in open_regressions(project.root / "html")),
    }


def everyone(answer):
    return dict.fromkeys(("gate", "compare", "changes", "site"), answer)


def test_one_threshold_rules_and_follows_the_setting_after_the_run(tmp_path):
    project = history(tmp_path, *[100] * 4, *[105] * 4)
    assert is_worse(project, "HEAD~4", "HEAD~3") == everyone(False)
    project.configure(kernelwatch={"thresholds": {"track_cost": 0.02}})
    assert is_worse(project, "HEAD~4", "HEAD~3") == everyone(True)


@pytest.mark.parametrize(("cost", "worse"), [(102, True), (100.5, False)])
def test_two_commits_get_one_answer(tmp_path, cost, worse):
    project = history(tmp_path, 100, cost, thresholds={"": 0.01})
    assert is_worse(project, "HEAD~1", "HEAD") == everyone(worse)


def test_a_setting_that_is_removed_after_the_run_no_longer_applies(tmp_path):
    project = history(tmp_path, 100, 150, thresholds={"": 0.9})
    project.configure(kernelwatch={})
    assert is_worse(project, "HEAD~1", "HEAD") == everyone(True)
