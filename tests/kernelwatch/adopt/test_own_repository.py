"""Benchmarks that are kept apart from the code that they measure."""

import json
import shutil

import pytest

from tests.kernelwatch.warm import FakeScratch
from tests.scratch import Repository


@pytest.mark.parametrize("by_address", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_they_are_adopted_and_judge_the_other_repositorys_commits(tmp_path, by_address):
    code = Repository(tmp_path / "code", branch="trunk")
    set_up = "import setuptools\nsetuptools.setup(name='toy', packages=['toy'])"
    code.commit("One", {"toy/__init__.py": "COST = 1", "setup.py": set_up})
    newest = code.commit("Two", {"toy/__init__.py": "COST = 2"})
    suite = FakeScratch(tmp_path / "suite")
    shutil.rmtree(suite.root / "src")
    suite.hide_torch()
    conf = (
        {"project": "toy", "dvcs": "git", "repo": code.root.as_uri()}
        if by_address
        else {"repo": "../code"}
    )
    files = {"benchmarks/b.py": "import toy\ndef track_cost():\n    return toy.COST"}
    suite.commit("Suite", files | {"asv.conf.json": json.dumps(conf)})

    assert "No workflows" in suite.run("kernelwatch", "init")
    suite.commit("Track")
    (case,) = suite.gate("HEAD~1", "HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (1, 2)
    suite.asv("run")
    assert suite.values(newest) == {("b.track_cost",): 2}
    assert suite.git("status", "--porcelain") == code.git("status", "--porcelain") == ""
    assert not (suite.root / ".github").exists()


def test_the_measured_package_is_not_said_to_be_missing(tmp_path):
    Repository(tmp_path / "code").commit("One", {"toy/__init__.py": ""})
    suite = FakeScratch(tmp_path / "suite")
    shutil.rmtree(suite.root / "src")
    text = "import nowhere, toy, triton\ntriton.testing.do_bench(toy.f)"
    suite.commit("Suite", {"bench/b.py": text, "asv.conf.json": '{"repo": "../code"}'})
    assert "not installed here: nowhere." in suite.run("kernelwatch", "init")
