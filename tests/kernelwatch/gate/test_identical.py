"""A change that leaves nothing to measure, and changes that only look like one."""

import pytest

from kernelwatch.worker.installed_files import installed_hash

SUITE = """
import os, toy

def track_cost():
    open(os.environ["ASV_CONF_DIR"] + "/notes/ran", "w").close()
    return toy.COST
"""
BUILD = "import os\nopen('src/toy/__init__.py', 'w').write('COST = ' + open('cost.txt').read())"


def test_docs_alone_pass_unmeasured_in_the_same_json_unless_asked_always(start):
    project = start(SUITE, "COST = 1")
    project.commit("Docs", {"README.md": "More", "requirements.txt": "triton==9.0"})
    report = project.gate("HEAD~1", "HEAD")
    assert "are identical, so nothing was measured" in report["summary"]
    assert (report["rounds"], report["cases"], report["findings"]) == (0, [], [])
    assert "the new version was not tried" in report["notes"][0]
    assert not (project.root / "notes" / "ran").exists()

    measured = project.gate("HEAD~1", "HEAD", "--always")
    assert [case["verdict"] for case in measured["cases"]] == ["same"]
    assert {k: type(v) for k, v in report.items()} == {k: type(v) for k, v in measured.items()}
    assert report["system"].keys() == measured["system"].keys()


def test_what_counts_is_the_package_after_its_build(start):
    project = start(SUITE, "")
    project.configure(build_command=["python build.py"])
    project.commit("Build it", {"build.py": BUILD, "cost.txt": "1"})
    project.commit("Tidy the build", {"build.py": BUILD + "\n# Tidy"})
    assert project.gate("HEAD~1", "HEAD")["rounds"] == 0
    project.commit("Outside the package", {"cost.txt": "2"})
    project.gate("HEAD~1", "HEAD", expect=1)


@pytest.fixture
def hash_of(tmp_path_factory):
    def digest(files):
        folder = tmp_path_factory.mktemp("installed")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return installed_hash(["toy"], {"toy": str(folder)})

    return digest


def test_every_installed_file_counts_but_for_what_installing_leaves(hash_of):
    files = {"toy/__init__.py": "", "toy/table.json": "1", "ext.so": "a"}
    incidental = {"toy/__pycache__/x.pyc": "x", "toy-1.dist-info/direct_url.json": "/tmp/x"}
    assert hash_of(files) == hash_of(files | incidental)
    edits = [{"toy/table.json": "2"}, {"ext.so": "b"}, {"toy/new.cu": ""}, {"toy/RECORD": ""}]
    assert len({hash_of(files | edit) for edit in [{}, *edits]}) == 5


def test_a_package_that_is_not_there_is_not_identical_to_anything(hash_of):
    assert hash_of({}) is None and installed_hash(["no_such_package"], {}) is None


def test_in_an_environment_of_asvs_the_whole_distribution_counts(tmp_path, monkeypatch):
    files = {
        "plaything/__init__.py": "",
        "_plaything_ext.py": "1",
        "p-1.dist-info/METADATA": "Name: p",
    }
    files["p-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    before = installed_hash(["plaything"], {})
    (tmp_path / "unrelated.py").write_text("")
    assert before is not None and installed_hash(["plaything"], {}) == before
    (tmp_path / "_plaything_ext.py").write_text("2")
    assert installed_hash(["plaything"], {}) != before
