"""The set-up action on a GPU runner, with nvidia-smi and the installation replaced."""

import importlib.util
import os
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / ".github/actions/kernelwatch/set_up.py"
RESULTS = Path(".asv/results")


@pytest.fixture
def script(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("action", SCRIPT)
    script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    script.REQUIREMENTS, script.installed = tmp_path / "requirements.txt", []
    script.install = lambda folder, *arguments: script.installed.append(folder)
    monkeypatch.chdir(tmp_path)
    environ = {"PATH": tmp_path, "RUNNER_TOOL_CACHE": tmp_path / "cache", "GITHUB_REPOSITORY_ID": 1}
    for name, value in environ.items():
        monkeypatch.setenv(name, str(value))
    return script


@pytest.fixture
def job(script, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)

    def job(pins):
        script.REQUIREMENTS.write_text(pins)
        for earlier in (tmp_path / "cache").glob("kernelwatch/1/environments/*"):
            os.utime(earlier, (0, earlier.stat().st_mtime - 60))
        return script.to_measure(RESULTS)

    return job


def test_no_gpu_fails_the_job(script):
    with pytest.raises(SystemExit, match="no GPU"):
        script.to_measure(RESULTS)


def test_an_environment_lasts_as_long_as_its_pins(script, job):
    main, trial = job("torch==1"), job("torch==2")
    assert job("torch==1") == main != trial
    another_trial = job("torch==3")
    assert set(main.parent.iterdir()) == {main, another_trial}
    assert script.installed == [main, trial, another_trial]
    Path("pyproject.toml").write_text("[project]")
    assert job("torch==1") == script.installed[3]


def test_results_outlast_a_checkout_and_committed_ones_stay(job):
    job("")
    (RESULTS / "unsent.json").write_text("{}")
    RESULTS.unlink()
    job("")
    assert (RESULTS / "unsent.json").exists()
    RESULTS.unlink()
    (RESULTS / "committed").mkdir(parents=True)
    job("")
    assert [path.name for path in RESULTS.iterdir()] == ["committed"]


def test_kernelwatch_is_never_taken_from_an_index_unasked(script, monkeypatch):
    line = "kernelwatch @ git+https://example.com/kernelwatch@abc"
    script.REQUIREMENTS.write_text(f"# {line}\nkernelwatch\n--editable .\n")
    with pytest.raises(SystemExit, match="where kernelwatch comes from"):
        script.own_source()
    script.REQUIREMENTS.write_text(f"--editable .\n{line} # ours\n")
    assert script.own_source() == [line]
    script.REQUIREMENTS = SCRIPT.with_name("requirements.txt")
    monkeypatch.chdir(SCRIPT.parents[3])
    assert script.own_source() == ["--editable", "."]
