"""A wrong configuration is reported with its place, by asv and by kernelwatch."""

import pytest

from tests.kernelwatch.warm import FakeScratch

# Python reads kernelwatch.pth only when it starts, and such a variable asks for a start.
REAL_START = {"PYTHONUTF8": "1"}


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    project.commit("Suite", {"benchmarks/b.py": "def track_it():\n    return 1"})
    return project


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"kernelwatch": {"round": 3}},
            'unknown setting "kernelwatch.round" in asv.conf.json; did you',
        ),
        ({"kernelwatch": {"rounds": 0}}, '"kernelwatch.rounds" in asv.conf.json must be a whole'),
        ({"kernelwatch": {"machine": "../x"}}, '"kernelwatch.machine"'),
        ({"kernelwatch": {"thresholds": {"(": 0.1}}}, '"kernelwatch.thresholds"'),
        ({"kernelwatch": {"renamed": {"a": "b", "b": "a"}}}, "has a cycle: a -> b -> a"),
        ({"kernelwatch": {"quarantine": ["("]}}, "is not a regular expression"),
        ({"kernelwatch": {"scripts": "bench/*.py"}}, '"kernelwatch.scripts" in asv.conf.json must'),
        ({"kernelwatch": {"scripts": [["-c", "pass"]]}}, "lists of Python's arguments"),
        ({"kernelwatch": {"timers": ["clock"]}}, "functions with their modules"),
        ({"kernelwatch": {"peers": ["("]}}, '"kernelwatch.peers"'),
        ({"kernelwatch": []}, "must be an object"),
        ({"kernelwatch": {"packages": ["tyo"]}}, "There is no package 'tyo'"),
        ({"matrix": {"req": {"numpy": ["1.0"]}}}, '"matrix" cannot install any'),
    ],
)
def test_a_wrong_setting(project, options, message):
    project.configure(**options)
    for output in project.asv("run", expect=1), project.gate("HEAD", "HEAD", expect=2)["output"]:
        assert message in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"version": 1\n"repo": "."}', "line 3"),
        ("", "not valid JSON"),
        ("7", "one object"),
        ("[" * 100_000, "nested more than 32 levels"),
        ({"project": None}, '"project" in asv.conf.json must be a string, got null'),
        ({"plugins": None}, '"plugins" in asv.conf.json must be a list'),
        ({"version": "1"}, '"version" in asv.conf.json must be a whole number'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file(project, text, message):
    project.configure(**text) if isinstance(text, dict) else project.write({"asv.conf.json": text})
    for output in [
        project.gate("HEAD", "HEAD", expect=2)["output"],
        project.asv("compare", "HEAD", "HEAD", expect=1, **REAL_START),
    ]:
        assert "asv.conf.json" in output and message in output and "Traceback" not in output


def test_a_broken_file_is_also_named_by_make_bench_and_when_it_is_an_argument(project):
    project.write({"asv.conf.json": "{"})
    for output in [
        project.run("kernelwatch.project.config", expect=1),
        project.asv("publish", "--config", "asv.conf.json", expect=1, **REAL_START),
    ]:
        assert "asv.conf.json is not valid JSON" in output and "Traceback" not in output


def test_a_library_that_a_fork_cannot_inherit_is_not_preloaded(project):
    project.configure(kernelwatch={"preload": ["toy"]})
    project.write({"notes/toy.py": "# The working tree's copy."})
    project.host = None
    assert "Not preloading toy" in project.asv("run")
