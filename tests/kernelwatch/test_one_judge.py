"""The gate, `asv compare`, `changes` and the site give one answer for the same numbers."""

import json

from tests.kernelwatch.site.published import open_regressions
from tests.kernelwatch.warm import FakeScratch
from tests.scratch import table_rows

# A series of four results goes through the step detector, and one of two does not.
COSTS = {
    "under_the_default": [100, 100, 100, 105],
    "over_a_new_setting": [100, 100, 100, 105],
    "short_and_under": [None, None, 100, 100.5],
    "short_and_over": [None, None, 100, 102],
    "under_a_removed_setting": [None, None, 100, 150],
}
BENCHMARK = """
def track_{name}():
    if toy.COSTS["{name}"] is None:
        raise SkipNotImplemented
    return toy.COSTS["{name}"]
"""
IMPORTS = "import toy\nfrom asv_runner.benchmarks.mark import SkipNotImplemented\n"


def test_all_follow_the_thresholds_that_are_set_now(tmp_path):
    project = FakeScratch(tmp_path, thresholds={"removed": 0.9})
    project.hide_torch()
    project.write({"benchmarks/b.py": IMPORTS + "".join(BENCHMARK.format(name=n) for n in COSTS)})
    for costs in zip(*COSTS.values(), strict=True):
        package = f"COSTS = {dict(zip(COSTS, costs, strict=True))}"
        head = project.commit("Costs", {"src/toy/__init__.py": package})
    project.asv("run", "ALL")
    project.configure(kernelwatch={"thresholds": {"new_setting": 0.02, "short": 0.01}})
    names = "over_a_new_setting", "short_and_over", "under_a_removed_setting"
    worse = {f"b.track_{name}" for name in names}

    cases = project.gate("HEAD~1", "HEAD", expect=1)["cases"]
    assert {each["benchmark"] for each in cases if each["verdict"] == "slower"} == worse
    rows = table_rows(project.asv("compare", "HEAD~1", "HEAD"))
    assert {name for name, row in rows.items() if row[0] == "+"} == worse
    steps = json.loads(project.run("kernelwatch", "changes", "--json"))
    assert {each["benchmark"] for each in steps if each["worse"] and each["after"] == head} == worse
    project.asv("publish")
    entries = open_regressions(project.root / "html")
    assert {each["commit"]["hash"] for each in entries} == {head}
    assert {change["benchmark"] for each in entries for change in each["changes"]} == worse
