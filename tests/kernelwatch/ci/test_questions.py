"""Which of a history's steps catch-up puts before `bisect`."""

import pytest

from kernelwatch.ci.catch_up.rechecks import questions as find_questions
from kernelwatch.git.command import Git
from kernelwatch.git.history import read_branch
from kernelwatch.model.case import Benchmark, all_series
from kernelwatch.store.locations import Locations
from tests.kernelwatch.recorded import ENTRY, ENVIRONMENT, Recorded


def questions(project):
    suite = list(all_series([Benchmark.from_entry({**ENTRY, "version": "1"})]))
    branch = read_branch(Git(project.root), "main")
    places = Locations.of(project.conf, project.root)
    found = find_questions(project.folder, ENVIRONMENT, suite, places, [branch])
    return [(project.hashes.index(q.before), project.hashes.index(q.after)) for q in found]


@pytest.mark.parametrize(("level", "verdict"), [(1.5, "slower"), (None, "failing")])
def test_a_wide_step_is_asked_about_until_a_bisection_has_covered_it(tmp_path, level, verdict):
    project = Recorded(tmp_path)
    project.add_many([1, 1, "unmeasured", "unmeasured", "unmeasured"])
    project.add_many([level] * 2, code="b")
    project.write({"results/box/machine.json": "{}"})
    assert questions(project) == [(1, 5)]
    project.recheck(1, 2, "same", 1.0)
    assert questions(project) == [(1, 5)]
    project.recheck(1, 5, verdict, level)
    assert questions(project) == []
    project.store(4, level, code="b")
    assert questions(project) == []
