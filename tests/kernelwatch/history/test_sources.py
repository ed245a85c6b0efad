import random

import pytest

from kernelwatch.config.layout import Layout
from kernelwatch.git.command import Git
from kernelwatch.history.sources import read_sources
from tests.scratch import Scratch


def sources_of(project, commits, environment="kernelwatch-py3", start=".", **config):
    layout = Layout.of({**project.conf, **config}, project.root, ["toy"])
    return read_sources(Git(project.root / start), layout, environment, commits)


@pytest.mark.parametrize(
    ("path", "config", "differ"),
    [
        ("src/toy/tables/a b\né.md", {}, True),
        ("benchmarks/input.png", {}, True),
        ("requirements/gpu.txt", {}, True),
        ("csrc/kernel.cu", {}, True),
        ("bench/notes.md", {"kernelwatch": {"scripts": ["bench/*.py"]}}, True),
        ("README.md", {"kernelwatch": {"scripts": ["bench.py"]}}, False),
        ("CMakeLists.txt", {}, True),
        ("docs/guide.rst", {}, False),
        ("NOTES.txt", {"environment_type": "virtualenv"}, False),
    ],
)
def test_which_files_count(tmp_path, path, config, differ):
    project = Scratch(tmp_path)
    commits = [project.commit("Start"), project.commit("Edit", {path: "new"})]
    assert sources_of(project, commits, start="benchmarks", **config).differ(*commits) is differ


def test_what_cannot_be_known_is_unknown(tmp_path):
    project = Scratch(tmp_path)
    commits = [project.commit("Start"), project.commit("Nothing")]
    assert sources_of(project, commits).differ(*commits) is False
    assert sources_of(project, commits, "existing-py_usr_bin").differ(*commits) is None
    assert sources_of(project, ["0" * 40, *commits]).differ("0" * 40, commits[0]) is None


def test_it_agrees_with_gits_own_tree_ids_in_any_order(tmp_path):
    project, choices = Scratch(tmp_path), random.Random(0)
    commits = []
    for _ in range(25):
        path = choices.choice(["src/toy/a.py", "src/toy/b/c.py", "README.md"])
        text = choices.choice(["1", "2", *[None] * (tmp_path / path).exists()])
        commits.append(project.commit("Edit", {path: text}))
    trees = project.git("rev-parse", *(f"{each}:src/toy" for each in commits)).split()
    sources = sources_of(project, choices.sample(commits, len(commits)))
    assert 1 < len(set(trees)) < len(trees)
    for one, tree in zip(commits, trees, strict=True):
        assert [sources.differ(one, each) for each in commits] == [t != tree for t in trees]
