"""The site of a real `asv run` on a CPU, and of a project that knows nothing of kernelwatch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernelwatch.site.published import build
from tests.kernelwatch.warm import FakeScratch

pytestmark = pytest.mark.xdist_group("site")

SUITE = '''
    from pathlib import Path


    class Sum:
        """Adds up a range.

        count: how many numbers.
        """

        param_names = ["provider", "count"]
        params = [["it's <ours>", "theirs"], [10, 100]]
        peers = ("theirs",)
        number, repeat, warmup_time = 1, 2, 0

        def setup(self, provider, count):
            if provider == "theirs":
                raise NotImplementedError("theirs needs a GPU")
            with Path("CALLS").open("a") as calls:
                print(count, file=calls)

        def time_sum(self, provider, count):
            sum(range(count))
'''


def test_one_commit_on_a_cpu_with_a_missing_peer(tmp_path, new_tab):
    scratch = FakeScratch(tmp_path, preload=[])
    scratch.hide_torch()
    calls = tmp_path / "notes" / "calls"
    commit = scratch.commit("Start", {"benchmarks/sums.py": SUITE.replace("CALLS", str(calls))})
    scratch.git("checkout", "--quiet", "--detach")
    scratch.git("branch", "--delete", "main")
    scratch.asv("run")
    scratch.asv("publish")
    stored = scratch.values(commit)

    tab = new_tab(tmp_path / "html").open()
    assert "This machine has no GPU" in tab.text("#latest")
    assert "Only one commit" in tab.text("#regressions")
    assert "no peer measured" in tab.click("#to-peers").text("#providers")
    assert "Only one commit" in tab.click("#to-compare").text()
    assert "theirs (peer): theirs needs a GPU" in tab.click("#to-sizes").text()
    ours = repr("it's <ours>")
    assert [float(row["value"]) for row in tab.download()] == [
        stored["sums.Sum.time_sum", ours, count] for count in ("10", "100")
    ]

    # The command measures this case alone, and leaves the stored result as it is.
    tab.click("#values a")
    assert "host clock" in tab.text("#point")
    calls.unlink()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-c", tab.page.text_content("#command")]
    subprocess.run(command, cwd=tmp_path, env={**scratch.environ, "PATH": path}, check=True)
    assert set(calls.read_text().split()) == {"10"}
    assert repr(scratch.values(commit)) == repr(stored)


def test_another_projects_results_without_its_repository(tmp_path, new_tab):
    scratch = FakeScratch(tmp_path)
    scratch.commit("Unrelated")
    seconds = [(2 if day >= 10 else 1) + day % 3 / 1000 for day in range(20)]
    entry = {"name": "time_query", "unit": "seconds", "params": [], "code": "def time_query(): ..."}
    files = {
        "results/benchmarks.json": {"time_query": {**entry, "param_names": []}, "version": 2},
        "results/ci/machine.json": {"machine": "ci", "version": 1},
    }
    for day, value in enumerate(seconds):
        files[f"results/ci/{99 - day}-py3.json"] = {
            "commit_hash": f"{99 - day}" * 20,
            "date": 86_400_000 * day,
            "params": {"machine": "ci", "python": "3.12" if day >= 10 else "3.11"},
            "result_columns": ["result"],
            "results": {"time_query": [[value]], "time_removed": [[value]]},
            "version": 2,
        }
    scratch.write({name: json.dumps(data) for name, data in files.items()})
    assert "ordered by author date" in " ".join(scratch.asv("publish").split())

    tab = new_tab(tmp_path / "html").open()
    (regression,) = tab.texts(".entry")
    assert "time_query python 3.11 → 3.12" in regression
    assert "No benchmark here has peers" in tab.click("#to-peers").text()
    tab.back().click(".entry a").click("#its-history")
    assert tab.traces("line")[""]["y"] == seconds
    assert tab.text("#marks") == "89898989 python 3.11 → 3.12"
    assert "No evidence was stored" in tab.text("#point")
    assert "def time_query" in tab.click("#about summary").text("#about")
    assert "time_query has no parameter to plot" in tab.click("#to-sizes").text()
    assert tab.open("gpus").rows("#values") == [["–", "2.001 s"]]
    assert "time_removed removed" in tab.click("#to-benchmarks").text()
    assert [row[4] for row in tab.open("compare", show="all").rows("#cases")] == ["same"] * 2


def test_an_empty_results_folder_says_what_to_run(tmp_path, new_tab):
    (tmp_path / "results").mkdir()
    built = build(tmp_path, tmp_path / "html", charts=False)
    assert "pip install plotly" in built.problems[0]
    text = new_tab(tmp_path / "html").open().text()
    assert "No results yet Measure a commit with asv run" in text
