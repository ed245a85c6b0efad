"""A program's cases on the site. Each of their named values is a parameter there."""

import re

import numpy as np
import pytest

from kernelwatch.model.case import NAMED_VALUES, Benchmark
from kernelwatch.model.settings import Settings
from kernelwatch.store.families import families_of
from tests.kernelwatch.made_up import history_of, track_of
from tests.kernelwatch.scripts.project import scripted
from tests.kernelwatch.site.published import build

pytestmark = pytest.mark.xdist_group("site")

PROGRAM = """
import toy
from triton.testing import do_bench

def bench(kind, n, shape, note):
    do_bench(lambda: toy.work(n * (2 if kind == "ours" else 1)))

for kind in "ours", "theirs":
    for n in 100, 2000, 300:
        bench(kind, n, (n, 8), "a, kind=b")
"""


@pytest.mark.parametrize(("their_width", "names"), [(8, "n provider"), (16, "m n provider")])
def test_a_size_that_follows_from_another_is_dropped_unless_a_peers_differs(their_width, names):
    widths = {"ours": 8, "torch": their_width}
    texts = [f"m={n * m}, n={n}, provider={who!r}" for who, m in widths.items() for n in (1, 2)]
    texts += [f"m=24, n={n}, provider='ours'" for n in (3, 4, 5)]
    entry = {"name": "b.time_it", "param_names": [NAMED_VALUES], "params": [texts]}
    tracks = [track_of(Benchmark.from_entry(entry), np.ones(1), text) for text in texts]
    (family,) = families_of(history_of(tracks))
    assert family.for_charts().param_names == tuple(names.split())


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
    values = "kind='ours', n=100, note='a, kind=b', shape=(100, 8)"
    assert re.search(pattern, f"bench.b.time_bench_toy_work({values})")
