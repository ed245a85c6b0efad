"""A case is named by its parameter values, wherever they stand in the list."""

import math

from tests.kernelwatch.warm import FakeScratch
from tests.scratch import table_rows

SUITE = """
import toy

class Kernels:
    params = list(toy.KERNELS)
    param_names = ["kernel"]

    def track_cost(self, kernel):
        return toy.KERNELS[kernel]
"""
CALLABLES = """
import functools
import toy

def scaled(size):
    return size * toy.COST

class Calls:
    params = [functools.partial(scaled, 64), [scaled], "a <b at 0x12>"]
    params = [params]

    def track_cost(self, call):
        return call() if callable(call) else 1
"""


def project_of(tmp_path, suite, *packages):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    files = ({"benchmarks/b.py": suite, "src/toy/__init__.py": each} for each in packages)
    return project, [project.commit("Change", each) for each in files]


def test_values_keep_their_names_when_a_commit_reorders_adds_or_drops_them(tmp_path):
    kernels = {"a": 1, "b": 2, "gone": 9}, {"new": 3, "b": 2, "a": 1}
    project, (old, new) = project_of(tmp_path, SUITE, *(f"KERNELS = {each}" for each in kernels))
    project.asv("run", "ALL")
    before, after = (
        {params: value for (_, params), value in project.values(commit).items()}
        for commit in (old, new)
    )
    assert after == {"'new'": 3, "'b'": 2, "'a'": 1}
    assert math.isnan(before.pop("'new'")) and before == {"'b'": 2, "'a'": 1}
    reason = project.evidence(old)["b.Kernels.track_cost", "'new'"].reason
    assert reason == "not in this commit: no value of kernel has the repr 'new'"


def test_an_address_in_a_value_is_no_part_of_its_name(tmp_path):
    project, commits = project_of(tmp_path, CALLABLES, "COST = 1", "COST = 2")
    for commit in commits:
        project.asv("run", f"{commit}^!")
    rows = table_rows(project.asv("compare", *commits))
    assert {name.removeprefix("b.Calls.track_cost"): row[0] for name, row in rows.items()} == {
        "(functools.partial(<function scaled>, 64))": "+",
        "([<function scaled>])": "",
        "('a <b at 0x12>')": "",
    }
