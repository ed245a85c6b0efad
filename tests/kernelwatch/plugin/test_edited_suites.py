"""Real benchmark files that are edited between runs, and during one."""

import json

import pytest

from tests.kernelwatch.warm import FakeScratch
from tests.scratch import table_rows

SUITE = """
import math, os, pathlib, subprocess
import toy

SHAPE = (1, 1)

class Cases:
    params = [1, 2, *[3] * (os.environ.get("KERNELWATCH_FULL") == "1")]

    def track_it(self, case):
        if checkout := os.environ.get("SWITCH_IN"):
            subprocess.run(["git", "checkout", "-q", "other"], cwd=checkout)
        beside = pathlib.Path(__file__).parent
        offsets = (beside / "offset.txt").read_text(), (beside / "../data/offset").read_text()
        return toy.COST * math.prod(SHAPE) + sum(map(int, offsets))

def track_other():
    return toy.COST
"""


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path, machine="box")
    project.hide_torch()
    files = {"benchmarks/offset.txt": "0", "data/offset": "0", **suite(), **cost(100)}
    project.first = project.commit("First", files)
    return project


def cost(number):
    return {"src/toy/__init__.py": f"COST = {number}"}


def suite(old="", new=""):
    return {"benchmarks/b.py": SUITE.replace(old, new)}


def measured(project, files, **environ):
    commit = project.commit("Change", files)
    project.asv("run", "HEAD^!", **environ)
    return commit


def states(project):
    rows = json.loads(project.run("kernelwatch", "changes", "--json", "--order=history"))
    return {"".join(row["params"]) or "other": row["state"] for row in rows}


def test_a_run_keeps_the_suite_that_it_began_with(project):
    project.git("checkout", "--quiet", "-b", "other")
    project.commit("Other", {**suite("(1, 1)", "(3, 1)"), "benchmarks/offset.txt": "7"})
    project.git("checkout", "--quiet", "main")
    project.host = None
    project.asv("run", SWITCH_IN=str(project.root))
    assert project.git("branch", "--show-current") == "other"
    assert [r.values["value"] for r in project.evidence(project.first).values()] == [[100, 100]] * 3


def as_released(project):
    """Files the results as 0.2.0 did, under the hash of the code alone and without notes."""
    stem = project.benchmarks()["b.Cases.track_it"]["version"].replace("+", "~").split("~")
    for path in project.results_dir.glob("box/*-*.json"):
        data = json.loads(path.read_text().replace(f"~{stem[1]}", ""))
        path.write_text(json.dumps({k: v for k, v in data.items() if k != "kernelwatch"}))
    for path in project.results_dir.glob("box/*.evidence.jsonl"):
        path.unlink()


def test_a_history_under_the_earlier_hash_goes_on_until_a_constant_changes(project):
    project.asv("run")
    as_released(project)
    slower = measured(project, cost(200))
    assert (
        table_rows(project.asv("compare", project.first, slower))["b.Cases.track_it(1)"][0] == "+"
    )
    assert states(project) == {"1": "open", "2": "open", "other": "open"}
    measured(project, suite("(1, 1)", "(2, 1)"))
    assert slower[:8] in (text := project.run("kernelwatch", "changes"))
    assert project.git("rev-parse", "--short=8", "HEAD") not in text


def test_an_edit_made_along_with_the_upgrade_does_not_inherit_the_history(project):
    project.asv("run")
    project.commit("Nothing")
    project.asv("run")
    as_released(project)
    project.write(suite("(1, 1)", "(2, 1)"))
    project.asv("run")
    assert states(project) == {}


def test_a_case_is_removed_by_its_branchs_suite_and_not_by_a_shorter_run(project):
    project.asv("run", KERNELWATCH_FULL="1")
    measured(project, cost(200), KERNELWATCH_FULL="1")
    project.write(suite("1, 2,", "1,"))
    project.asv("run")
    assert states(project) == dict.fromkeys(["1", "2", "3", "other"], "open")
    project.write(suite())
    measured(project, cost("200  # The same."))
    listed = (project.results_dir / "benchmarks.json").read_text()
    measured(project, {"benchmarks/b.py": SUITE.replace("1, 2,", "1,").partition("def track_o")[0]})
    # The results branch keeps listing whatever was measured once.
    project.write({"results/benchmarks.json": listed})
    assert states(project) == {"1": "open", "2": "accepted", "3": "open", "other": "accepted"}


def test_removing_one_benchmarks_results_keeps_all_versions_of_the_others(project):
    project.asv("run")
    project.write(suite("(1, 1)", "(2, 1)"))
    project.asv("run")
    project.asv("rm", "-y", "benchmark=b.track_other")
    rows = project.run("kernelwatch", "export").splitlines()[1:]
    assert sorted(row.split(",")[8] for row in rows) == ["100.0", "100.0", "200.0", "200.0"]


def test_publishing_replaces_nothing_but_a_site(project):
    project.asv("run")
    project.write({"docs/index.html": "mine", "html/.nojekyll": ""})
    assert "no published site" in project.asv("publish", "-o", "docs", expect=1)
    assert [path.read_text() for path in (project.root / "docs").iterdir()] == ["mine"]
    project.write(suite("(1, 1)", "(2, 1)"))
    project.asv("run")
    project.asv("publish")
    project.write({"html/CNAME": "mine", "html/more/page.html": "mine", "html/graphs/stale": ""})
    project.asv("publish")
    names = ".nojekyll", "CNAME", "more/page.html", "graphs/stale"
    assert [(project.root / "html" / name).exists() for name in names] == [True, True, True, False]
