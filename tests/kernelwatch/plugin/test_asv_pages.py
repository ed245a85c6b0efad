"""The data of asv's own pages, beside what stock asv makes of the same results."""

import json
import math
import random
import re

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from tests.kernelwatch.warm import FakeScratch

COMMITS, SLOWER_FROM = 30, 18
SIZES = ["1", "2", "3"]


def measured(position, environment):
    """(name, parameters, version, values) of each benchmark, with gaps of every kind."""
    noise = random.Random(position).gauss(1, 0.001)
    level = 1.5 if position >= SLOWER_FROM else 1
    values = {"1": 1e-6 * level * noise, "2": 7e-5 * noise, "3": 0.3 * noise, "old": 9.0}
    values |= {"2": None} if position in (5, 6) else {"3": math.nan} if 8 < position < 20 else {}
    sizes = ["old", "2", "1"] if position < 3 else SIZES
    yield "b.time_sized", [sizes], "1", [values[size] for size in sizes]
    if position != 12 and environment == "py3":
        yield "b.track_bytes", [], "1" if position < 4 else "2", [123456789.0 * level]
        yield "b.track_signed", [SIZES[:2]], None, [-2.0, 0.0 if position % 2 else 1.0]
        yield "b.time_unlisted", [], "1", [1.0]


def save(project, commit, position, environment):
    variables = {} if environment == "py3" else {"MODE": environment}
    date = 1_700_000_000_000 + 1000 * position
    results = Results(
        {"machine": "box", "gpu": None}, {}, commit, date, "3", environment, variables
    )
    for name, params, version, values in measured(position, environment):
        blanks = [None] * len(values)
        entry = {"name": name, "params": params, "version": version}
        results.add_result(entry, BenchmarkResult(values, blanks, blanks, 0, "", None))
    results.save(str(project.results_dir))


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    project = FakeScratch(tmp_path_factory.mktemp("project"))
    project.hide_torch()
    for position in range(COMMITS):
        commit = project.commit("Work", {"src/toy/__init__.py": f"# {position}"})
        for environment in ["py3", "other"][: 1 + position % 2]:
            save(project, commit, position, environment)
    project.git("tag", "v1", "HEAD~3")
    listed = [("b.time_sized", [SIZES], "1"), ("b.track_bytes", [], "2")]
    entries = {
        name: {"name": name, "params": axes, "param_names": ["n"] * len(axes), "version": version}
        for name, axes, version in [*listed, ("b.track_signed", [SIZES[:2]], "1")]
    }
    project.write({"results/benchmarks.json": json.dumps({**entries, "version": 2})})
    project.write({"results/box/machine.json": '{"machine": "box", "version": 1}'})
    project.asv("publish", "--html-dir", "notes/ours")
    project.configure(plugins=[])
    project.asv("publish", "--html-dir", "notes/stock")
    return project.root / "notes/ours", project.root / "notes/stock"


def leaves(data):
    if isinstance(data, dict):
        data = sorted(data.items())
    if not isinstance(data, list | tuple):
        return [data]
    return [len(data), *(leaf for each in data for leaf in leaves(each))]


def near(cells, share):
    return [pytest.approx(each, share, 1e-15) if type(each) is float else each for each in cells]


def test_the_index_is_the_same(sites):
    ours, stock = (json.loads((site / "index.json").read_text()) for site in sites)
    for index in (ours, stock):
        index["graph_param_list"].sort(key=lambda params: str(params["env-MODE"]))
    assert ours == stock


def test_the_graphs_are_the_same_to_six_digits(sites):
    ours, stock = (
        {
            path.relative_to(site): leaves(json.loads(path.read_text()))
            for path in site.glob("graphs/**/b.*.json")
        }
        for site in sites
    )
    assert len(stock) == 3 + 1 + 3 and ours.keys() == stock.keys()
    for path, graph in stock.items():
        assert ours[path] == near(graph, 5e-6), path
    assert any(123456789 in graph for graph in ours.values())


def test_a_clear_step_is_listed_as_asv_lists_it(sites):
    def steady(site):
        rows = json.loads((site / "regressions.json").read_text())["regressions"]
        lists = sorted(site.glob("graphs/**/summary.json"))
        latest = [row for path in lists for row in json.loads(path.read_text())]
        return (
            sorted((row for row in rows if "signed" not in row[0]), key=lambda row: row[:2]),
            [row for row in latest if "signed" not in row["name"]],
            sorted(
                re.findall(r"\.html(#b\.time[^\"]*)\" />", (site / "regressions.xml").read_text())
            ),
        )

    ours, stock = map(steady, sites)
    assert [row[0] for row in ours[0]] == ["b.time_sized(1)"] * 2 + ["b.track_bytes"] and ours[2]
    assert leaves(ours) == near(leaves(stock), 1e-9)
