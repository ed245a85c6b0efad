"""The set-up action on a GPU runner, with nvidia-smi and the installation replaced."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

from tests.scratch import Repository

SCRIPT = Path(__file__).parents[3] / ".github/actions/kernelwatch/set_up.py"
RESULTS = Path(".asv/results")
PATH = os.environ["PATH"]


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


@pytest.fixture
def change(script, job, tmp_path, monkeypatch):
    """Commits BASE and HEAD, and returns the pins that each one's environment was made from."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{PATH}")
    repository, made = Repository(tmp_path / "checkout"), {}
    script.REQUIREMENTS = repository.root / "ci/requirements.txt"
    monkeypatch.chdir(repository.root)
    monkeypatch.setenv("RUNNER_TEMP", str(tmp_path))

    def install(folder, option, requirements):
        files = Path(requirements), Path("more.txt"), Path("pyproject.toml")
        made[folder] = "".join(path.read_text() for path in files if path.exists())
        if "yanked" in made[folder]:
            sys.exit(1)

    def change(before, after):
        repository.commit("Base", before)
        repository.commit("Change", after)
        head = script.to_measure(RESULTS)
        return made.get(script.to_compare("HEAD^1", head)), made[head]

    script.install = install
    return change


@pytest.mark.parametrize(
    ("line", "name", "text"),
    [
        ("", "ci/requirements.txt", "torch=={}"),
        ("-r ../more.txt", "more.txt", "torch=={}"),
        ("--editable .[peers]", "pyproject.toml", "[project]\ndependencies = ['torch=={}']"),
    ],
)
def test_each_side_gets_its_own_pins(change, line, name, text):
    base = {"ci/requirements.txt": line, name: text.format(1)}
    before, after = change(base, {name: text.format(2)})
    assert "torch==1" in before and "torch==2" in after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"ci/requirements.txt": "torch==2"}, {"ci/requirements.txt": "# Why\ntorch==2 # so"}),
        ({"ci/requirements.txt": "-e .\ntorch==2"}, {"pyproject.toml": "broken"}),
        ({"README.md": ""}, {"ci/requirements.txt": "torch==2"}),
        ({"ci/requirements.txt": "yanked==1"}, {"ci/requirements.txt": "torch==2"}),
    ],
)
def test_one_environment_serves_if_base_has_no_other_pins_to_install(change, before, after):
    of_base, of_head = change(before, after)
    assert of_base is None and "torch==2" in of_head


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
