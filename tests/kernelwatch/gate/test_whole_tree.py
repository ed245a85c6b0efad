"""Each side builds from, imports from and reads its own commit's whole tree."""

import json
import os
import shutil

import pytest

from tests.scratch import Repository

SUITE = "import toy\ndef track_cost():\n    return toy.COST"
ROOT = "import pathlib\nROOT = pathlib.Path(__file__).resolve().parents[{}]\n"
READS = ROOT.format(2) + "COST = int((ROOT / '{}').read_text())"


def costs(project, *commits, expect=1, **environ):
    (case,) = project.gate(*commits, expect=expect, **environ)["cases"]
    return case["before"], case["after"]


def on_the_path(project, *folders):
    """As an editable install does. It takes real workers."""
    project.host = None
    project.environ["PYTHONPATH"] += "".join(f"{os.pathsep}{each}" for each in folders)


def test_a_file_outside_the_package_is_each_commits_own(start):
    project = start(SUITE, READS.format("csrc/k.cu"))
    first, second = (project.commit("Edit", {"csrc/k.cu": cost}) for cost in "12")
    project.write({"csrc/k.cu": "5"})
    assert costs(project, first, second) == (1, 2)
    assert costs(project, first) == (1, 5)
    project.asv("run", "HEAD~2..HEAD")
    assert [project.values(each)["b.track_cost",] for each in (first, second)] == [1, 2]
    project.write({"csrc/k.cu": None})
    assert "FileNotFoundError" in project.gate(second, expect=1)["output"]


@pytest.mark.parametrize(
    "root", ["ROOT", "pathlib.Path(os.environ['ASV_CONF_DIR'])"], ids=["its path", "ASV_CONF_DIR"]
)
def test_so_is_a_file_that_the_benchmark_reads_but_ignored_data_is_the_machines(start, root):
    read = f"int(({root} / 'data/{{}}').read_text())"
    body = f"def track_cost():\n    return {read.format('cost')} * {read.format('big.bin')}"
    project = start("import os\n" + ROOT.format(1) + body, "")
    project.write({".git/info/exclude": "*.bin", "data/big.bin": "10"})
    first, second, _ = (project.commit("Edit", {"data/cost": cost}) for cost in "127")
    assert costs(project, first, second) == (10, 20)


def test_a_path_in_a_name_or_a_version_is_the_checkouts(start):
    suite = ROOT.format(1) + (
        "HERE = str(ROOT)\ndef track_cost(path):\n    return len(HERE) and 1\n"
        "track_cost.params = [ROOT / 'a']"
    )
    project = start(suite, "")
    versions = set()
    for cost in "12":
        commit = project.commit("Edit", {"src/toy/__init__.py": f"COST = {cost}"})
        project.asv("run", "HEAD^!")
        assert project.values(commit) == {("b.track_cost", repr(project.root / "a")): 1}
        versions.add(project.benchmarks()["b.track_cost"]["version"])
    assert len(versions) == 1


def test_a_sibling_package_is_each_commits_own_however_it_is_installed(start, tmp_path):
    package = "import beside, elsewhere, copied\nCOST = beside.COST + elsewhere.COST + copied.COST"
    project = start(SUITE, package)
    files = {"src/beside/__init__.py": 1, "libs/elsewhere.py": 10, "src/copied/__init__.py": 100}
    first, second, _ = (
        project.commit("Edit", {name: f"COST = {factor * cost}" for name, cost in files.items()})
        for factor in (1, 2, 7)
    )
    shutil.copytree(project.root / "src/copied", tmp_path / "site-packages/copied")
    on_the_path(project, project.root / "libs", tmp_path / "site-packages")
    assert costs(project, first, second) == (111, 222)


def test_the_checkout_supplies_no_module_that_a_commit_lacks_and_no_old_build(start):
    suite = """
    import importlib
    def track_found(name):
        try:
            return len(importlib.import_module(name).__name__) and 1
        except ImportError as error:
            return 0 if "No module" in str(error) else 1
    track_found.params = ["toy.later", "later", "built", "ignored"]
    """
    project = start(suite, "import pkgutil\n__path__ = pkgutil.extend_path(__path__, __name__)")
    first = project.git("rev-parse", "HEAD")
    project.write(
        {".git/info/exclude": "*.so\nignored.py", "src/built.so": "", "src/ignored.py": ""}
    )
    project.commit("More", {"src/toy/later.py": "", "src/later.py": ""})
    on_the_path(project, project.root / "src")
    project.asv("run", f"{first}^!")
    found = {name for (_, name), value in project.values(first).items() if value}
    assert found == {"'ignored'"}


def test_a_link_into_the_checkout_leads_into_the_commit(start):
    package = ROOT.format(0) + "COST = sum(int((ROOT / n).read_text()) for n in ('data/c/k', 'k'))"
    project = start(SUITE, package)
    project.write({".git/info/exclude": "/src/toy/data"})
    (project.root / "src/toy/data").mkdir()
    (project.root / "src/toy/data/c").symlink_to(project.root / "csrc")
    (project.root / "src/toy/k").symlink_to(project.root / "csrc/k")
    first, second, _ = (project.commit("Edit", {"csrc/k": cost}) for cost in "127")
    assert costs(project, first, second) == (2, 4)


@pytest.fixture
def with_submodule(start, tmp_path):
    """Its first two commits pin a cost of 1 and of 2, in a submodule of a submodule."""
    project = start(SUITE, READS.format("vendor/inner/cost"))
    inner, vendor = Repository(tmp_path / "inner"), Repository(tmp_path / "vendor")
    anywhere = "-c", "protocol.file.allow=always", "submodule", "--quiet"
    inner.commit("One", {"cost": "1"})
    vendor.git(*anywhere, "add", "../inner")
    vendor.commit("One", {"helper.py": "NAME = 'helper'"})
    project.git(*anywhere, "add", "../vendor")
    project.commit("One")
    inner.commit("Two", {"cost": "2"})
    vendor.git(*anywhere, "update", "--remote")
    vendor.commit("Two")
    project.git(*anywhere, "update", "--remote")
    project.git(*anywhere, "foreach", "git -c protocol.file.allow=always submodule update --init")
    project.commit("Two")
    return project


def test_submodules_come_from_the_checkout_without_their_remote(with_submodule, tmp_path):
    project = with_submodule
    for name in ("inner", "vendor"):
        shutil.rmtree(tmp_path / name)
    assert costs(project, "HEAD~1", "HEAD") == (1, 2)
    assert project.gate("HEAD")["rounds"] == 0
    project.write({"vendor/inner/cost": "5"})
    assert costs(project, "HEAD") == (2, 5)


def test_submodules_that_the_checkout_lacks_are_fetched(with_submodule):
    project = with_submodule
    project.git("submodule", "--quiet", "deinit", "--all", "--force")
    shutil.rmtree(project.root / ".git/modules")
    assert costs(project, "HEAD~1") == (1, 2)


def test_a_removal_is_seen_in_a_suite_that_imports_from_a_submodule(with_submodule):
    project = with_submodule
    imports = ROOT.format(1) + (
        "import runpy\nassert runpy.run_path(str(ROOT / 'vendor/helper.py'))['NAME']\n"
    )
    project.commit("More", {"benchmarks/c.py": imports + SUITE})
    project.commit("Fewer", {"benchmarks/c.py": None})
    assert "c.track_cost: missing" in project.gate("HEAD~1", "HEAD", expect=1)["output"]


BUILD = """
import os
with open(os.environ["BUILDS"], "a") as log:
    log.write("x")
cost = int(open("cost").read()) * (4 if os.environ.get("DEBUG") else 1)
open("src/toy/__init__.py", "w").write(f"COST = {cost}")
"""


def test_a_build_is_reused_only_under_the_same_variables(start, tmp_path):
    project = start(SUITE, "")
    project.environ["BUILDS"] = str(log := tmp_path / "builds")
    project.configure(build_command=["python build.py"])
    project.commit("One", {"build.py": BUILD, "cost": "1"})
    project.asv("run", "HEAD^!", DEBUG="1")
    project.write({"cost": "2"})
    assert costs(project, "HEAD") == (1, 2) and log.read_text() == "xxx"
    assert costs(project, "HEAD", GITHUB_RUN_ID="2", SHLVL="7") == (1, 2)
    assert log.read_text() == "xxx"


def test_an_edit_that_git_was_told_to_overlook_still_counts(start):
    project = start(SUITE, "COST = 1")
    project.git("update-index", "--assume-unchanged", "src/toy/__init__.py")
    project.write({"src/toy/__init__.py": "COST = 2"})
    assert costs(project, "HEAD") == (1, 2)


def test_a_scripts_own_kernel_is_each_sides_however_it_is_looked_up(start):
    script = """
    import time, types, sys
    import toy

    def jit(function):
        return function

    @jit
    def kernel():
        time.sleep({})

    KERNELS = {{"ours": kernel}}
    from triton.testing import Benchmark, do_bench, perf_report

    @perf_report(Benchmark(["n"], [1], "provider", ["ours"], ["Ours"], "plot", {{}}, ylabel="ms"))
    def bench(n, provider):
        return do_bench(KERNELS[provider])

    bench.run()
    """
    project = start("", "", scripts=["bench/s.py"], preload=["triton.testing"])
    project.host = None
    project.commit("One", {"bench/s.py": script.format(0.002)})
    project.commit("Two", {"bench/s.py": script.format(0.02)})
    report = project.gate("HEAD~1", "HEAD", expect=1)
    assert "since the kernel is in the script" in json.dumps(report["notes"])
