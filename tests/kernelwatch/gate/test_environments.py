"""Two real virtual environments, which have different releases of the library "engine"."""

import importlib
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from kernelwatch.store.evidence import Evidence
from tests.kernelwatch.warm import WarmScratch

pytestmark = pytest.mark.xdist_group("environments")

SUITE = """
import toy

def track_cost():
    from vendor import engine
    return toy.COST * engine.COST
"""


def wheel(folder, name, version, files):
    path, about = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
        archive.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{about}/RECORD", "")
    return path


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    """Of kernelwatch's dependencies, they have only what asv's own workers need."""
    root, found = tmp_path_factory.mktemp("environments"), {}
    for name, cost in {"old": 1, "new": 2, "no engine": None, "empty": None}.items():
        venv.create(root / name, symlinks=True)
        found[name] = str(root / name / "bin/python")
        (packages,) = (root / name).glob("lib/*/site-packages")
        for module in ("asv_runner", "importlib_metadata", "zipp") if name != "empty" else ():
            (packages / module).symlink_to(Path(importlib.import_module(module).__file__).parent)
        if cost:
            wheels = [
                wheel(
                    root,
                    "Vendor_Engine",
                    f"{cost}.0",
                    {"vendor/engine/__init__.py": f"COST = {cost}"},
                ),
                wheel(root, "idle", f"{cost}.5", {"vendor/idle/__init__.py": ""}),
            ]
            pip = [sys.executable, "-m", "pip", "--python", found[name], "install", "-q"]
            subprocess.run([*pip, "--no-index", *wheels], check=True)
    return found


@pytest.fixture
def project(start):
    project = start(SUITE, "COST = 10")
    project.host = None
    return project


def between(project, before, after, *commits, **options):
    return project.gate(*commits, "--python-before", before, "--python-after", after, **options)


def test_one_commit_in_two_environments(project, pythons):
    report = between(project, pythons["old"], pythons["new"], "HEAD", expect=1)
    assert report["findings"][0]["causes"] == ["vendor-engine 1.0 -> 2.0"]
    assert "The environments differ in vendor-engine 1.0 -> 2.0." in report["output"]
    assert "loaded by no case: idle 1.5 -> 2.5" in report["output"]
    libraries = report["cases"][0]["evidence"]["after"]["system"]["libraries"]
    assert libraries["vendor-engine"] == "2.0" and "idle" not in libraries


def test_two_commits_in_two_environments(project, pythons):
    project.commit("Makes up for it", {"src/toy/__init__.py": "COST = 5"})
    (case,) = between(project, pythons["old"], pythons["new"], "HEAD~1", "HEAD")["cases"]
    assert (case["verdict"], case["after"]) == ("same", 10)


def test_a_change_may_add_a_library_and_a_benchmark_that_needs_it(project, pythons):
    project.commit("Without", {"benchmarks/b.py": "def track_one():\n    return 1"})
    project.commit("With", {"benchmarks/c.py": SUITE})
    report = between(project, pythons["no engine"], pythons["new"], "HEAD~1", "HEAD")
    assert {case["verdict"] for case in report["cases"]} == {"same", "new"}


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("no engine", "lacks vendor, which the benchmarks import"),
        ("empty", "No module named 'asv_runner'"),
        ("/nowhere/python", "there is no program /nowhere/python"),
        ("false", "cannot run benchmarks"),
    ],
)
def test_an_unfit_interpreter_is_no_verdict(project, pythons, side, python, message):
    pair = [pythons["old"], pythons["old"]]
    pair[side] = pythons.get(python, python)
    report = between(project, *pair, "HEAD", expect=2)
    assert message in report["summary"] and "Traceback" not in report["output"]


def test_a_history_says_when_other_versions_replace_a_result(tmp_path, pythons):
    project = WarmScratch(tmp_path / "project", machine="box")
    project.hide_torch()
    commit = project.commit("Base", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": "COST = 1"})
    project.git("init", "--quiet", "--bare", str(tmp_path / "origin.git"))
    project.git("remote", "add", "origin", str(tmp_path / "origin.git"))

    def run_and_store(name):
        (packages,) = Path(pythons[name]).parents[1].glob("lib/*/site-packages")
        project.environ["PYTHONPATH"] = f"{project.root / 'notes'}:{packages}"
        return project.asv("run"), project.run("kernelwatch", "results", "store")

    for name in ("old", "old"):
        assert not any("library versions" in output for output in run_and_store(name))
    for output in run_and_store("new"):
        assert "other library versions (vendor-engine 1.0 -> 2.0)" in output
    (evidence,) = project.results_dir.glob("box/*.jsonl")
    records = Evidence(evidence.read_bytes(), evidence, pytest.fail).records
    assert [each.system.libraries["vendor-engine"] for each in records] == ["1.0", "1.0", "2.0"]
    assert project.values(commit)["b.track_cost",] == 2
