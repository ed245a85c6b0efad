"""A wrong configuration is reported with its place, by asv and by kernelwatch."""

import pytest

from tests.scratch import Scratch


@pytest.fixture
def project(tmp_path):
    project = Scratch(tmp_path)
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
    [('{\n"version": 1\n"repo": "."}', "line 3"), ("", "not valid JSON"), ("7", "one object")],
)
def test_a_broken_file(project, text, message):
    project.write({"asv.conf.json": text})
    before_bench = project.run("kernelwatch.plugin.config", expect=1)
    for output in before_bench, project.gate("HEAD", "HEAD", expect=2)["output"]:
        assert "asv.conf.json" in output and message in output and "Traceback" not in output


def test_a_library_that_a_fork_cannot_inherit_is_not_preloaded(project):
    project.configure(kernelwatch={"preload": ["toy"]})
    project.write({"notes/toy.py": "# The working tree's copy."})
    assert "Not preloading toy" in project.asv("run")
