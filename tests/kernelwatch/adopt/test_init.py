"""What `kernelwatch init` writes, and what it leaves alone."""

import json
import re
import tomllib
from pathlib import Path

import json5
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.adopt import json5_edit, workflows
from kernelwatch.cli import main
from kernelwatch.worker.libraries import Installed
from tests.scratch import Repository

PROJECT = Path(__file__).parents[3]
PLUGIN = ".kernelwatch.plugin"
EXISTING = """\ufeff// Größe: {"plugins": []}\r
{\r
\t"version": 1, /* "kernelwatch": ] */\r
\t'project': "toy", repo: "..",\r
\t"branches": ["release/1.x"],\r
\t"environment_type": "virtualenv",\r
\t"matrix": {"req": {"plugins": ["1.0"]}},\r
\t"plugins": [ // ours\r
\t\t".mine",\r
\t],\r
\t"html_dir": "the site",\r
}\r
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    repository = Repository(tmp_path / "my kernels")
    monkeypatch.chdir(repository.root)
    return repository


def init(*options, package="toy"):
    return main(["init", "--package", package, *options])


def files():
    paths = (path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path: path.read_bytes() for path in paths}


def config():
    return json.loads(Path("asv.conf.json").read_text())


def workflow(name):
    return yaml.safe_load(Path(f".github/workflows/kernelwatch-{name}.yml").read_text())


@pytest.mark.parametrize(
    ("file", "subdir"),
    [
        ("src/toy/__init__.py", None),
        ("toy/__init__.py", None),
        ("toy.py", None),
        ("src/toy/namespace.py", None),
        ("python/toy/__init__.py", "python"),
        ("libs/one/src/toy/__init__.py", "libs/one"),
    ],
)
def test_the_package_is_found(repository, monkeypatch, file, subdir):
    repository.write({file: "", "tests/__init__.py": "", "tests/toy/__init__.py": ""})
    monkeypatch.chdir("tests")
    assert init() == 0
    monkeypatch.chdir("..")
    assert config().get("repo_subdir") == subdir and "build_command" not in config()


def on_a_machine_with(monkeypatch, gpu):
    monkeypatch.setattr("kernelwatch.worker.cuda_driver.first_gpu", lambda: gpu and (gpu, "GPU-0"))


@pytest.mark.parametrize(
    ("names", "title", "package"),
    [
        (["src/toy", "tests", "benchmarks", "legacy/old"], None, "toy"),
        (["toy_ops", "toy", "other"], "Toy.Ops", "toy_ops"),
        (["python/toy", "python/other"], "toy-python", "toy"),
        (["toy", "other"], "neither", None),
    ],
)
def test_the_package_need_not_be_named(repository, capsys, names, title, package):
    repository.write({f"{name}/__init__.py": "" for name in names})
    repository.write({"pyproject.toml": f'project.name = "{title}"'} if title else {})
    assert main(["init"]) == (0 if package else 2)
    if package:
        assert config()["kernelwatch"]["packages"] == [package]
    else:
        assert "--package; the repository has other, toy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("gpu", "label"),
    [
        ("NVIDIA H200", "h200"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA L40S", "l40s"),
        ("NVIDIA GeForce RTX 4090", "rtx-4090"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000"),
        (None, "gpu"),
    ],
)
def test_the_label_fits_the_machine(repository, capsys, monkeypatch, gpu, label):
    on_a_machine_with(monkeypatch, gpu)
    repository.write({"toy.py": ""})
    init()
    assert f'labelled "{label}"' in capsys.readouterr().out
    for name, job in (("gate", "measure"), ("history", "history")):
        assert workflow(name)["jobs"][job]["strategy"]["matrix"]["gpu"] == [label]


def test_on_main_and_an_h100_the_workflows_are_our_own(repository, monkeypatch):
    on_a_machine_with(monkeypatch, "NVIDIA H100 80GB HBM3")
    repository.write({"toy.py": ""})
    init()
    written = {path: text for path, text in files().items() if path.parts[0] == ".github"}
    assert written.pop(workflows.REQUIREMENTS) and len(written) == 9
    assert all(text == (PROJECT / path).read_bytes() for path, text in written.items())


@pytest.mark.parametrize("branch", ["master", "1.10", "on", "größe/it's"])
def test_any_default_branch(repository, branch):
    repository.commit("First", {"toy.py": ""})
    repository.git("remote", "add", "origin", "https://me:secret@github.com/us/toy.git")
    repository.git("update-ref", f"refs/remotes/origin/{branch}", "HEAD")
    repository.git("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{branch}")
    init()
    assert config()["branches"] == [branch]
    assert config()["show_commit_url"] == "https://github.com/us/toy/commit/"
    # YAML reads the key "on" as true.
    assert workflow("history")[True]["push"]["branches"] == [branch]
    assert branch.replace("'", "''") in workflow("history")["jobs"]["history"]["if"]
    assert workflow("report")["jobs"]["publish"]["steps"][0]["with"]["ref"] == branch


def test_without_a_remote_a_feature_branch_is_not_the_default(repository):
    repository.commit("First", {"toy.py": ""})
    repository.git("branch", "--move", "master")
    repository.git("switch", "--quiet", "--create", "feature")
    init()
    assert config()["branches"] == ["master"]


def test_existing_files_are_kept_and_a_second_run_changes_nothing(repository, capsys):
    mine = {".github/workflows/kernelwatch-gate.yml": "mine", "benchmarks/run_me.py": "exit(1)"}
    repository.write({"toy.py": "", **mine})
    Path(".gitignore").write_bytes(b"caf\xe9\r\n*.o")
    init()
    assert "kept      .github/workflows/kernelwatch-gate.yml" in capsys.readouterr().out
    assert all(Path(name).read_text() == text for name, text in mine.items())
    assert Path(".gitignore").read_bytes() == b"caf\xe9\r\n*.o\r\n/.asv/\r\n__pycache__/\r\n"
    assert Path(config()["benchmark_dir"], "starter.py") == Path("benchmarks/tracked/starter.py")
    before = files()
    assert init() == 0 and files() == before


def test_an_existing_set_up_is_only_added_to(repository):
    theirs = {"perf/benchmarks/old.py": "", "perf/results/box/machine.json": "{}"}
    repository.commit("First", {"toy.py": "", **theirs})
    path = Path("perf/asv.conf.jsonc")
    path.write_bytes(EXISTING.encode())
    assert init() == 0
    text = path.read_bytes().decode()
    section = '\r\n\t"kernelwatch": {"packages": ["toy"]},'
    assert text.replace(section, "").replace(f'"{PLUGIN}", ', "") == EXISTING
    added = {"plugins": [PLUGIN, ".mine"], "kernelwatch": {"packages": ["toy"]}}
    assert json5.loads(text) == json5.loads(EXISTING) | added
    assert not list(Path().rglob("starter.py")) and not Path("asv.conf.json").exists()
    assert Path(".gitignore").read_text() == "/perf/env\n/perf/the site\n__pycache__/\n"
    assert workflow("gate")["jobs"]["measure"]["steps"][1]["with"] == {"role": "measure"}
    pipeline = workflow("report")
    for each in (yaml.safe_load(p.read_text()) for p in Path(".github/workflows").iterdir()):
        assert "defaults" not in each
        for job in each["jobs"].values():
            checks_out = any("checkout" in step.get("uses", "") for step in job.get("steps", ()))
            assert job.get("defaults") == (
                {"run": {"working-directory": "perf"}} if checks_out else None
            )
    assert pipeline["jobs"]["publish"]["steps"][-2]["with"]["path"] == "perf/the site"
    assert workflow("history")[True]["push"]["branches"] == ["release/1.x"]


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ({"toy.py": None, "src/real/__init__.py": ""}, [], "no top-level package 'toy'"),
        ({}, ["--package", "a.b"], "not 'a.b'"),
        ({"lib/other.py": ""}, ["--package", "other"], "in one folder"),
        ({"asv.conf.json": '{"repo": ".",\n"a" 1}'}, [], "not valid JSON: line 2"),
        ({"asv.conf.json": "{}"}, [], 'has no "repo"'),
        ({"asv.conf.json": '{"repo": ".", "kernelwatch": {"packages": ["b"]}}'}, [], "measures"),
        ({"asv.conf.json": '{"repo": ".", "build_command": []}'}, ["--build-command=x"], "its own"),
        ({"a/asv.conf.json": "", "b/asv.conf.json": ""}, [], "several asv set-ups"),
        ({"pyproject.toml": "[project"}, [], "pyproject.toml"),
    ],
)
def test_a_problem_is_named_and_nothing_is_written(repository, capsys, written, options, message):
    repository.write({"toy.py": ""})
    repository.write(written)
    before = files()
    assert init(*options) == 2
    assert message in capsys.readouterr().err and files() == before


def test_a_set_up_without_an_environment_type_gets_ours(repository, capsys):
    repository.write({"toy.py": "", "asv.conf.json": '{"version": 1, "repo": "."}'})
    init()
    assert config()["environment_type"] == "kernelwatch"
    assert "commit the package, then asv run" in capsys.readouterr().out


def test_the_runner_gets_the_projects_requirements_but_no_bare_kernelwatch(repository):
    declared = 'project.dependencies = ["einops", "kernelwatch>=0.1"]'
    repository.write({"toy.py": "", "pyproject.toml": declared, "setup.py": "ext_modules = []"})
    init()
    lines = workflows.REQUIREMENTS.read_text().splitlines()
    assert {"einops", "setuptools>=70.1"} <= set(lines) and "kernelwatch>=0.1" not in lines


@pytest.mark.parametrize(
    ("own", "is_added"),
    [({}, True), ({"environment_type": "virtualenv"}, False), ({"build_command": ["make"]}, False)],
)
def test_extension_modules_are_still_built_in_an_existing_set_up(repository, capsys, own, is_added):
    files = {"toy.py": "", "setup.py": "ext_modules = []"}
    repository.write(files | {"asv.conf.json": json.dumps({"repo": "."} | own)})
    init()
    command = json5.loads(Path("asv.conf.json").read_text()).get("build_command")
    assert "pip wheel" in command[0] if is_added else command == own.get("build_command")
    assert ('set "build_command"' in capsys.readouterr().out) == ("environment_type" in own)


def test_all_that_an_environment_needs_is_named_at_once(repository, capsys, monkeypatch):
    theirs = {"environment_type": "conda", "pythons": ["3.9", "3.12"], "matrix": {"numpy": []}}
    repository.write({"toy.py": "", "asv.conf.json": json.dumps({"repo": "."} | theirs)})
    monkeypatch.setattr("shutil.which", lambda _: None)
    init()
    output = capsys.readouterr().out
    assert 'conda is not on the PATH; "pythons" has 3.9, but' in output
    assert """"kernelwatch", remove "pythons" and remove "matrix"'s packages.""" in output


def test_environment_variables_alone_do_not_need_asvs_own_environments(repository):
    theirs = {"repo": ".", "matrix": {"req": {}, "env_nobuild": {"A": ["1"]}}}
    repository.write({"toy.py": "", "asv.conf.json": json.dumps(theirs)})
    init()
    assert json5.loads(Path("asv.conf.json").read_text())["environment_type"] == "kernelwatch"


def pins_beside(monkeypatch, versions):
    monkeypatch.setattr("kernelwatch.adopt.libraries.installed", lambda: Installed(versions))
    init()
    lines = workflows.REQUIREMENTS.read_text().splitlines()
    return [line for line in lines if not line.startswith(("#", "kernelwatch"))]


def test_a_project_without_torch_gets_none(repository, monkeypatch, capsys):
    repository.write({"toy/ops.py": "from jax import numpy", "tests/test_a.py": "import torch"})
    versions = {"jax": "0.7.1", "jax-cuda12-plugin": "0.7.1", "jaxlib": "0.8.0.dev1"}
    others = {"torch": "2.11.0", "jaxtyping": "1.0", "warp-lang": "1.9"}
    pins = ["jax-cuda12-plugin==0.7.1", "jax==0.7.1", "jaxlib"]
    assert pins_beside(monkeypatch, versions | others) == pins
    printed = capsys.readouterr().out
    assert "torch" not in Path("benchmarks/starter.py").read_text() + printed
    assert "nvidia-cuda-cupti" in printed
    needed = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert not [each for each in needed if each.startswith(("torch", "triton"))]


def test_a_project_without_torch_gets_the_cuda_libraries_that_are_here(
    repository, monkeypatch, capsys
):
    repository.write({"toy/ops.py": "import cupy"})
    versions = {"cupy-cuda13x": "14.2.0", "nvidia-cuda-cupti": "13.0.85", "nvidia-ml-py": "13.1"}
    pins = ["cupy-cuda13x==14.2.0", "nvidia-cuda-cupti==13.0.85"]
    assert pins_beside(monkeypatch, versions) == pins
    assert "CUPTI" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("torch", "pins", "advice"),
    [
        ("2.11.0", ["torch==2.11.0"], None),
        ("2.13.0+cpu", ["torch==2.13.0"], "this machine has a CPU build"),
        (
            "2.11.0+cu128",
            ["--extra-index-url https://download.pytorch.org/whl/cu128", "torch==2.11.0+cu128"],
            None,
        ),
        ("2.12.0.dev20260101+cu130", ["torch"], "torch is not pinned"),
        ("2.11.0a0+b4e4ee81d3.nv26.01", ["torch"], "torch is not pinned"),
        (None, ["torch"], "it is not installed here"),
    ],
)
def test_the_runners_pins_can_be_installed(repository, capsys, monkeypatch, torch, pins, advice):
    repository.write({"toy.py": "import numpy, triton.language"})
    assert pins_beside(monkeypatch, {"torch": torch} if torch else {}) == pins
    output = capsys.readouterr().out
    assert advice in output if advice else "torch" not in output


def test_names_that_would_gain_a_meaning_are_pointed_out_once(repository, capsys):
    suite = """
        class Graphs:
            param_names = ["world_size"]
            def check(self, graph): ...
            def setup(self, size):
                threshold, self.flops = 1, 2

        class OptedOut:
            kernelwatch_ignores = ["check"]
            def check(self): ...

        def helper():
            peers = []
    """
    theirs = {
        "benchmarks/b.py": suite,
        "benchmarks/broken.py": "def",
        "asv.conf.json": '{"repo": "."}',
    }
    repository.write({"toy.py": "", **theirs})
    init()
    found = re.findall(r"benchmarks/b.py: in (\w+), `(\w+)` now", capsys.readouterr().out)
    assert found == [("Graphs", "check"), ("Graphs", "world_size"), ("Graphs", "flops")]
    init()
    assert "kernelwatch_ignores" not in capsys.readouterr().out


def test_outside_a_repository(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert init() == 2 and "needs a git repository" in capsys.readouterr().err


TEXT = st.text("{}[]:,\"'\\/* \nplugins", max_size=6)
VALUES = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(TEXT | st.just("plugins"), inner),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(TEXT, VALUES, max_size=3), st.lists(TEXT, max_size=2), st.booleans())
def test_edits_change_only_what_they_add(others, plugins, loose):
    values = others | {"plugins": plugins}
    text = json5.dumps(values, indent=2) if loose else json.dumps(values)
    edited = json5_edit.with_member(json5_edit.with_item(text, "plugins", "new"), "key", [1])
    assert json5.loads(edited) == values | {"plugins": ["new", *plugins], "key": [1]}
