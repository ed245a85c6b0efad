"""scripts/runner_set_up.py on a GPU runner, with nvidia-smi and the installation replaced."""

import importlib
import os
from pathlib import Path

import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    script = importlib.import_module("runner_set_up")
    monkeypatch.setattr(script, "CONSTRAINTS", tmp_path / "constraints.txt")
    monkeypatch.setattr(script, "RESULTS", tmp_path / ".asv/results")
    monkeypatch.setattr(script.set_up, "main", lambda folder, extras: None)
    environ = {"PATH": tmp_path, "RUNNER_TOOL_CACHE": tmp_path / "cache", "PIP_CONSTRAINT": ""}
    for name, value in {**environ, "GITHUB_REPOSITORY_ID": 1}.items():
        monkeypatch.setenv(name, str(value))
    return script


def test_no_gpu_fails_the_job(script):
    with pytest.raises(SystemExit, match="no GPU"):
        script.to_measure()


def test_an_environment_lasts_as_long_as_its_pins_and_results_outlast_a_checkout(script, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)

    def job(pins):
        script.CONSTRAINTS.write_text(pins)
        script.RESULTS.unlink(missing_ok=True)
        for earlier in (tmp_path / "cache").glob("kernelwatch/1/environments/*"):
            os.utime(earlier, (0, earlier.stat().st_mtime - 60))
        return script.to_measure()

    main = job("torch==1")
    (script.RESULTS / "unsent.json").write_text("{}")
    trial = job("torch==2")
    assert job("torch==1") == main != trial
    another_trial = job("torch==3")
    assert set(main.parent.iterdir()) == {main, another_trial}
    assert os.environ["PIP_CONSTRAINT"] == script.CONSTRAINTS.as_uri()
    assert (script.RESULTS / "unsent.json").exists()
