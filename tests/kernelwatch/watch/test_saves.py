"""What counts as a save, in a real repository."""

import os

import pytest

from kernelwatch.project.project import open_project
from kernelwatch.watch.saves import Saves
from tests.scratch import Scratch

KERNEL = "src/toy/__init__.py"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Scratch(tmp_path / "project")
    project.commit("Base", {KERNEL: "COST = 1\n", "README.md": "", "kept.log": ""})
    monkeypatch.chdir(project.root)
    return project


def saves_of(project):
    with open_project(None, None, pytest.fail) as opened:
        return Saves(opened, [project.root / "verdict.json"])


def saved(saves):
    has_new, names = saves.has_new(relists=True), saves.take()
    assert has_new == bool(names) and not saves.has_new(relists=True)
    return names


def test_every_way_of_saving_is_seen(project):
    saves, kernel = saves_of(project), project.root / KERNEL
    assert saved(saves) == []

    before = kernel.stat()
    kernel.write_text("COST = 2\n")
    os.utime(kernel, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert saved(saves) == [KERNEL]

    (draft := kernel.with_name("draft")).write_text("COST = 3\n")
    draft.replace(kernel)
    assert saved(saves) == [KERNEL]

    project.write({"csrc/new/k.cu": "", "kept.log": "data", KERNEL: None})
    assert saved(saves) == ["csrc/new/k.cu", "kept.log", KERNEL]


def test_ignored_files_prose_scratch_and_our_own_output_are_no_saves(project):
    project.configure(env_dir="unignored")
    with (project.root / "out.txt").open("w") as log:
        saves = saves_of(project)
        print("Passed", file=log, flush=True)
    others = ["notes/a.py", "README.md", "verdict.json", "unignored/tree/k.py", "train.log"]
    scratch = [f"src/toy/{name}" for name in (".k.py.swp", "4913", "k.py~", ".#k.py", "#k.py#")]
    project.write(dict.fromkeys(others + scratch, "text"))
    assert saved(saves) == []
    project.commit("A commit changes no file")
    assert {"verdict.json", "out.txt", *scratch} <= set(saves.left_out)


def test_submodules_and_benchmarks_outside_the_repository_are_watched(project, tmp_path):
    inner = Scratch(tmp_path / "inner")
    inner.commit("Base", {"k.cu": ""})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", inner.root, "third")
    project.configure(benchmark_dir="../inner/benchmarks")
    saves = saves_of(project)
    project.write({"third/k.cu": "edited", "../inner/benchmarks/b.py": ""})
    assert saved(saves) == ["../inner/benchmarks/b.py", "third/k.cu"]
