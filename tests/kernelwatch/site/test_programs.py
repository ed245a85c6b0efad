"""A program's cases on the site. Each of their named values is a parameter there."""

import re

import pytest

from kernelwatch.model.settings import Settings
from tests.kernelwatch.scripts.project import scripted
from tests.kernelwatch.site.published import build

pytestmark = pytest.mark.xdist_group("site")

PROGRAM = """
import toy
from triton.testing import do_bench

def bench(kind, n, shape):
    do_bench(lambda: toy.work(n * (2 if kind == "ours" else 1)))

for kind in "ours", "theirs":
    for n in 100, 2000, 300:
        bench(kind, n, (n, 8))
"""


def test_sizes_peers_and_the_command_that_measures_a_case_again(tmp_path, new_tab):
    project = scripted(tmp_path / "project", peers=["'theirs'"])
    project.commit("Base", {"bench/b.py": PROGRAM})
    project.asv("run", "HEAD^!")
    build(project.root, tmp_path / "html", settings=Settings(peers=["'theirs'"]))

    tab = new_tab(tmp_path / "html").open("sizes")
    assert tab.texts("#values thead th")[1:] == ["100", "300", "2000"]
    assert tab.rows("#values") == [
        ["kind=ours", "200.0 μs", "600.0 μs", "4.000 ms"],
        ["kind=theirs (peer)", "100.0 μs", "300.0 μs", "2.000 ms"],
    ]
    rows = tab.open("peers").rows("#standings")
    assert [row[1].split()[0] for row in rows] == ["0.500×"] * 3
    pattern = tab.click("#standings tbody a").text("#command").partition("--bench ")[2].strip("'")
    assert re.search(pattern, "bench.b.time_bench_toy_work(kind='ours', n=100, shape=(100, 8))")
