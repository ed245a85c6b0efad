"""Benchmarks that were written for asv alone, in one `asv run`."""

import pytest

from tests.kernelwatch.warm import WarmScratch

pytestmark = pytest.mark.xdist_group("stock-suites")

SUITE = """
import os

SEEN = []

class OwnNames:
    kernelwatch_ignores = ["world_size", "check", "threshold"]
    params, param_names = ["small", "large"], ["world_size"]
    threshold = 500
    def check(self, graph):
        raise AssertionError("only a helper")
    def time_it(self, world_size):
        assert "RANK" not in os.environ

class Folder:
    def setup(self):
        os.mkdir("work")
    def teardown(self):
        os.rmdir("work")
    def time_it(self):
        self.names = os.listdir("work")
    def check(self):
        assert self.names == []

class Shared:
    params = [1, 2]
    def track_seen(self, number):
        SEEN.append(number)
        return len(SEEN)

class Unshared(Shared):
    own_process = True

def track_zz_after():
    return len(SEEN)
"""


@pytest.fixture(scope="module")
def values(tmp_path_factory):
    project = WarmScratch(tmp_path_factory.mktemp("stock"))
    project.hide_torch()
    commit = project.commit("Suite", {"benchmarks/b.py": SUITE})
    project.asv("run")
    return project.values(commit)


def test_a_class_can_keep_our_names_for_itself(values):
    assert all(values["b.OwnNames.time_it", size] > 0 for size in ("'small'", "'large'"))


def test_a_setup_can_count_on_the_teardown_before_it(values):
    assert values["b.Folder.time_it",] > 0


def test_a_class_can_ask_for_processes_of_its_own(values):
    seen = [values[f"b.{name}.track_seen", n] for name in ("Shared", "Unshared") for n in "12"]
    assert seen == [1, 2, 1, 1] and values["b.track_zz_after",] == 0
