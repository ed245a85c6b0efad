"""The stock asv commands on a scratch history with a planted slowdown."""

import json
import math
import pstats
import shutil

import pytest

from tests.kernelwatch.fake_host import InProcessHost
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import table_rows

pytestmark = pytest.mark.xdist_group("history")

# The benchmark's own timer reads the kernel's cost, so no test depends on the machine's speed.
KERNEL = """
import random
clock = 0.0
def kernel(size):
    global clock
    clock += size * {cost} * random.uniform(0.999, 1.001)
"""
SUITE = """
import toy

class Kernel:
    params = [["ours", "theirs"], [1, 2]]
    param_names = ["provider", "size"]
    peers = ("theirs",)
    timer = staticmethod(lambda: toy.clock)
    threshold = 0.01
    repeat, number, warmup_time = 3, 1, 0

    def setup(self, provider, size):
        self.bytes_moved = size * 1e6

    def time_run(self, provider, size):
        if provider == "ours":
            toy.kernel(size)
        else:
            toy.clock += size * 1e-3

class Throughput:
    def track_rate(self):
        return toy.RATE
    track_rate.unit = "TFLOP/s"
    track_rate.higher_is_better = True

def track_added_later():
    from toy.added import seven
    return seven()
"""
OURS = ("b.Kernel.time_run", "'ours'", "1")


def package(cost, rate):
    return {"src/toy/__init__.py": KERNEL.format(cost=cost) + f"RATE = {rate}\n"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = WarmScratch(tmp_path_factory.mktemp("history") / "my project", rounds=5)
    project.first = project.commit("First", {"benchmarks/b.py": SUITE, **package(1e-3, 600)})
    project.main = project.commit("Add a module", {"src/toy/added.py": "def seven(): return 7"})
    project.git("checkout", "--quiet", "-b", "topic")
    project.slow = project.commit("Slow down", package(1.03e-3, 300.123456789))
    project.head = project.commit("Change nothing")
    # The working tree is neither commit, and is importable as an editable install would be.
    project.write(package(5e-3, 1))
    project.environ["PYTHONPATH"] = str(project.root / "src")
    project.output = project.asv("run")
    project.host = InProcessHost
    project.asv("run", f"{project.first}^!")
    return project


def test_a_plain_run_measures_main_and_head_with_their_own_code(project):
    assert project.values(project.main)[OURS] == pytest.approx(1e-3, rel=0.002)
    assert project.values(project.head)[OURS] == pytest.approx(1.03e-3, rel=0.002)
    assert "Uncommitted changes to the measured packages are not measured" in project.output


def test_a_module_that_a_commit_lacks_is_not_taken_from_the_working_tree(project):
    assert math.isnan(project.values(project.first)["b.track_added_later",])
    assert "not in this commit" in project.evidence(project.first)["b.track_added_later",].reason
    assert project.values(project.main)["b.track_added_later",] == 7


def test_evidence_keeps_one_value_per_process(project):
    record = project.evidence(project.main)[OURS]
    assert (record.method, record.bytes_moved) == ("host", 1e6)
    assert len(set(record.values["value"])) == 5
    assert sorted(record.values["value"])[2] == project.values(project.main)[OURS]
    assert record.system.gpu is None and "torch" in record.system.libraries


def test_bandwidth_follows_from_the_same_measurement(project):
    values = project.values(project.main)
    assert values[("b.Kernel.track_run_bandwidth", *OURS[1:])] == pytest.approx(1e-3 / values[OURS])


def test_the_machine_registers_itself_as_a_cpu(project):
    (path,) = project.results_dir.glob("*/machine.json")
    assert path.parent.name.startswith("cpu-")
    assert json.loads(path.read_text())["gpu"] == "none"


def test_compare_marks_three_percent_and_respects_direction(project):
    output = project.asv("compare", "main", "HEAD")
    rows = table_rows(output)
    assert rows["b.Kernel.time_run('ours', 1)"][0] == "+"
    assert float(rows["b.Kernel.time_run('ours', 1)"][3]) == pytest.approx(1.03, abs=0.003)
    assert rows["b.Kernel.track_run_bandwidth('ours', 1)"][0] == "+"
    assert rows["b.Kernel.time_run('theirs', 1)"][0] == ""
    assert rows["b.Throughput.track_rate"] == ["+", "600TFLOP/s", "300.1TFLOP/s", "0.500"]
    # Two shapes and their bandwidths are one finding.
    assert output.count("the most of 2 cases") == 1
    assert "nothing in the evidence differs" in output

    backwards = table_rows(project.asv("compare", "HEAD", "main", "--only-changed"))
    assert {row[0] for row in backwards.values()} == {"-"} and len(backwards) == 5


def test_an_explicit_factor_rules(project):
    rows = table_rows(project.asv("compare", "main", "HEAD", "--factor", "1.1", "--only-changed"))
    assert list(rows) == ["b.Throughput.track_rate"]


def test_split_and_sort_are_kept(project):
    output = project.asv("compare", "main", "HEAD", "--split", "--sort", "ratio")
    same, worse = output.split("Benchmarks that have got worse:")
    assert "stayed the same" in same and all(row[0] == "" for row in table_rows(same).values())
    assert next(iter(table_rows(worse))) == "b.Throughput.track_rate"


@pytest.fixture
def copy(project, tmp_path):
    """For tests that change the results or the settings."""
    shutil.copytree(project.root, tmp_path / "copy")
    twin = WarmScratch.__new__(WarmScratch)
    vars(twin).update(vars(project), conf=dict(project.conf), root=tmp_path / "copy")
    twin.environ = dict(project.environ)
    twin.results_dir = twin.root / "results"
    return twin


def test_a_threshold_setting_overrides_the_benchmark(copy):
    copy.configure(kernelwatch={"thresholds": {"Kernel.time_": 0.05}})
    rows = table_rows(copy.asv("compare", "main", "HEAD", "--only-changed"))
    assert list(rows) == ["b.Throughput.track_rate"]


def test_compare_warns_of_other_libraries_and_passes_over_damaged_evidence(copy):
    (path,) = copy.results_dir.glob(f"*/{copy.head[:8]}-*.jsonl")
    lines = "".join(f"{record.to_json()}\n" for record in copy.evidence(copy.head).values())
    path.write_text(lines.replace('"torch":"', '"torch":"9.') + '{"format":1,"ben\n')
    output = copy.asv("compare", "main", "HEAD")
    assert "measured on different systems: torch" in output and "-> 9." in output
    assert f"{path.name}, line 7" in output


def test_stock_asv_reads_the_results(copy):
    copy.configure(plugins=[], environment_type="existing")
    rows = table_rows(copy.asv("compare", "main", "HEAD"))
    assert rows["b.Kernel.time_run('ours', 1)"][3] == "1.03"
    copy.asv("publish")
    assert (copy.root / "html" / "index.json").exists()


def test_publish_shows_main_alone_even_without_a_local_main(copy):
    copy.git("update-ref", "refs/remotes/origin/main", "main")
    copy.git("branch", "--delete", "main")
    copy.asv("publish")
    (graph,) = copy.root.glob("html/**/graphs/arch-*/**/b.Throughput.track_rate.json")
    assert [value for _, value in json.loads(graph.read_text())] == [600, 600]
    assert table_rows(copy.asv("compare", "main", "HEAD"))["b.Throughput.track_rate"][0] == "+"


def test_continuous_fails_on_the_slowdown_and_passes_identical_code(copy):
    output = copy.asv("continuous", "main", "HEAD", "--bench", "time_run", expect=1)
    assert table_rows(output)["b.Kernel.time_run('ours', 2)"][0] == "+"
    assert len(copy.evidence(copy.head)[OURS].values["value"]) == 5
    assert "NOT SIGNIFICANTLY" in copy.asv("continuous", "HEAD~1", "HEAD", "--bench", "time_run")


def test_continuous_still_prints_its_table_when_a_case_fails(copy):
    copy.commit("Break it", {"src/toy/added.py": "import not_installed", **package(1e-3, 600)})
    output = copy.asv("continuous", "main", "HEAD", "--bench", "added", expect=2)
    assert table_rows(output)["b.track_added_later"][:3] == ["!", "7", "failed"]
    assert "No module named 'not_installed'" in output


def test_find_names_the_commit(copy):
    output = copy.asv("find", f"{copy.first}..HEAD", "b.Kernel.time_run")
    assert f"Greatest regression found: {copy.slow[:8]}" in output


def test_profile_and_check_keep_working(copy):
    copy.hide_torch()
    copy.asv("check")
    copy.asv("profile", "b.track_added_later", "main", "--output", "profile.bin")
    files = {file for file, _, _ in pstats.Stats(str(copy.root / "profile.bin")).stats}
    assert any(file.endswith("added.py") and copy.main in file for file in files)


def test_a_setting_names_the_machine(copy):
    copy.asv("run", "HEAD", "--bench", "rate", KERNELWATCH_MACHINE="rack 7")
    assert list(copy.results_dir.glob(f"rack 7/{copy.head[:8]}-*.json"))
    # With results of two machines, compare takes the one that it runs on.
    assert "b.Kernel.time_run('ours', 1)" in table_rows(copy.asv("compare", "main", "HEAD"))


def test_compare_tells_a_skipped_case_from_one_that_was_not_run(copy):
    copy.commit("Drop a module", {"src/toy/added.py": None})
    copy.asv("run", "HEAD", "--bench", "added", expect=2)
    output = copy.asv("compare", "main", "HEAD")
    assert output.count(": missing") == 1 and "not in this commit" in output


def test_the_same_interpreter_measures_the_working_tree(copy):
    copy.host = None
    assert "1TFLOP/s" in copy.asv("run", "--python=same", "--bench", "rate")
    assert copy.values(copy.head)["b.Throughput.track_rate",] == pytest.approx(300.123456789)
