"""catch-up on the pretend GPU, and what the other commands make of its results."""

import json

from tests.kernelwatch.signed_project import FIRST, SECOND, THIRD, SignedProject
from tests.scratch import table_rows


def test_only_a_case_that_matches_its_neighbour_stops_early(tmp_path):
    project = SignedProject(tmp_path, rounds=5)
    oldest, base = project.git("rev-parse", "HEAD"), project.change("A comment")
    project.run("kernelwatch", "catch-up")
    # The newest has nothing to match, and the one before it matches the newest.
    assert project.processes() == dict.fromkeys([FIRST, SECOND, THIRD], 5 + 1)

    kernels = {"first": ("flip", "conflicted", 1e-5), "second": ("flip", "plain", 1.025e-5)}
    head = project.change("Other code, and other data", kernels)
    assert "Measured: 1 commit" in project.run("kernelwatch", "catch-up")
    assert project.processes() == {FIRST: 5, SECOND: 5, THIRD: 1}
    values = [project.values(commit)["b.K.time_it", "'third'"] for commit in (oldest, base, head)]
    assert len(set(values)) == 3
    record = project.evidence(head)["b.K.time_it", "'third'"]
    assert record.is_whole and [launch.seconds for launch in record.launches] == [1e-6, 1e-5]
    assert not list(project.results_dir.glob("*/*.unfinished"))

    # 2.3% against a single process, which asv's own rule would pass over.
    rows = table_rows(project.asv("compare", oldest, head))
    assert [rows[name][0] for name in (FIRST, SECOND, THIRD)] == ["", "+", ""]
    (change,) = json.loads(project.run("kernelwatch", "changes", "--json"))
    assert (change["params"], change["after"]) == (["'second'"], head)

    project.asv("run", f"{head}^!")
    assert project.processes() == dict.fromkeys([FIRST, SECOND, THIRD], 5)
