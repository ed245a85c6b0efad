"""The history follows the "renamed" setting."""

import csv
import io
import json

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.model.renames import Renames
from tests.kernelwatch.site.published import open_regressions
from tests.kernelwatch.warm import FakeScratch
from tests.scratch import table_rows

SUITE = """
import toy
clock = [0.0]

class Old:
    timer, number, repeat, warmup_time = staticmethod(lambda: clock[0]), 1, 2, 0
    bytes_moved = 8

    def time_first(self):
        clock[0] += toy.COST
"""


@pytest.mark.parametrize(
    ("renamed", "name", "current"),
    [
        ({"a.B": "a.C"}, "a.B.time_x", "a.C.time_x"),
        ({"a.B": "a.C"}, "a.Big.time_x", "a.Big.time_x"),
        ({"a": "b", "b.B": "b.C"}, "a.B.time_x", "b.C.time_x"),
        ({"a": "a.forward"}, "a.B.time_x", "a.forward.B.time_x"),
        ({"a.time_x": "a.time_y"}, "a.track_x_host_time", "a.track_y_host_time"),
    ],
)
def test_names(renamed, name, current):
    renames = Renames(renamed)
    assert renames.current(name) == renames.current(current) == current
    assert name == current or name in renames.former(current)


@pytest.mark.parametrize(
    "renamed", [{"a": "a"}, {"a": "b", "b": "a"}, {"a": "b", "b.C": "a.C"}, {"a": "b.x", "b": "a"}]
)
def test_a_cycle_is_refused(renamed):
    with pytest.raises(UsageError, match="has a cycle"):
        Renames(renamed)


def test_a_history_goes_on_through_a_new_module_class_and_method(tmp_path):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    project.commit("Old", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "COST = 1"})
    project.asv("run")
    renamed = {"b": "c", "c.Old": "c.New", "c.New.time_first": "c.New.time_second"}
    project.configure(kernelwatch={"rounds": 2, "renamed": renamed})
    suite = SUITE.replace("Old", "New").replace("first", "second")
    files = {"benchmarks/b.py": None, "benchmarks/c.py": suite, "src/toy/__init__.py": "COST = 2"}
    project.commit("New", files)
    project.asv("run")

    output = project.asv("compare", "HEAD~1", "HEAD")
    marks = {name: row[0] for name, row in table_rows(output).items()}
    assert marks == {"c.New.time_second": "+", "c.New.track_second_bandwidth": "+"}
    assert "nothing in the evidence differs" in output
    steps = json.loads(project.run("kernelwatch", "changes", "--json", "--order", "measured"))
    assert (steps[0]["benchmark"], steps[0]["ratio"]) == ("c.New.time_second", 2)
    rows = list(csv.DictReader(io.StringIO(project.run("kernelwatch", "export"))))
    assert len(rows) == 4 and len({(row["benchmark"], row["version"]) for row in rows}) == 1
    project.asv("publish")
    (regression,) = open_regressions(project.root / "html")
    assert regression["changes"][0]["benchmark"] == "c.New.time_second"


def test_an_old_name_that_is_in_use_again_is_refused(tmp_path):
    project = FakeScratch(tmp_path, renamed={"b": "c"})
    project.hide_torch()
    project.commit("Both", {"benchmarks/b.py": SUITE, "benchmarks/c.py": SUITE})
    for output in project.asv("run", expect=1), project.gate("HEAD", expect=2)["output"]:
        assert "gives b.Old.time_first and c.Old.time_first one name" in output
