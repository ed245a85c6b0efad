"""Other people's repositories, measured by a kernelwatch that is installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.scratch import Repository, table_rows

pytestmark = pytest.mark.xdist_group("adoption")

PROJECT = Path(__file__).parents[3]
OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
EXTENSION = """
#include <Python.h>
static PyObject *cost(PyObject *self, PyObject *unused) { return PyLong_FromLong(COST); }
static PyMethodDef methods[] = {{"cost", cost, METH_NOARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "toy_c", NULL, -1, methods};
PyMODINIT_FUNC PyInit_toy_c(void) { return PyModule_Create(&module); }
"""
SET_UP = """
from setuptools import Extension, setup
setup(name="toy", version="1.5", packages=["toy"], ext_modules=[Extension("toy_c", ["toy.c"])])
"""
COST = "import toy\n\ndef track_cost():\n    return toy.cost()\n"


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *OFFLINE], check=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = Repository(tmp_path_factory.mktemp("source"))
    for folder in ("src", ".github"):
        ignore = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(PROJECT / folder, source.root / folder, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source.root)
    source.commit("Release")
    return source.root


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    pip("wheel", source, "--wheel-dir", folder)
    pip("install", *folder.glob("*.whl"), "--no-compile", "--target", folder / "packages")
    return folder / "packages"


def contents(folder):
    paths = (p for name in ("kernelwatch", "llm_kernels") for p in (folder / name).rglob("*"))
    wanted = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in wanted}


def test_a_wheel_and_a_git_address_install_every_file(source, installed, tmp_path):
    pip("install", f"git+{source.as_uri()}", "--no-compile", "--target", tmp_path)
    assert contents(installed) == contents(tmp_path) == contents(source / "src")
    assert {".cu", ".cuh", ".js", ".css", ".yml"} <= {path.suffix for path in contents(installed)}


def adopt(repository, installed, *options):
    repository.environ["PYTHONPATH"] = str(installed)
    assert str(installed) in repository.run("site")
    repository.run("kernelwatch", "init", "--package", "toy", *options)
    repository.results_dir = repository.root / ".asv/results"


def test_the_starter_benchmark_runs(installed, tmp_path):
    repository = Repository(tmp_path / "größe 1", branch="trunk")
    repository.commit("Kernels", {"src/toy/__init__.py": ""})
    adopt(repository, installed)
    commit = repository.commit("Track")
    repository.asv("run", "--quick")
    assert repository.values(commit)["starter.Starter.time_forward", "256"] > 0
    assert repository.git("status", "--porcelain") == ""

    repository.write({"benchmarks/cost.py": COST, "src/toy/__init__.py": "cost = lambda: 4321"})
    assert "4321" in repository.asv("run", "--python=same", "--quick", "--bench", "cost")


@pytest.mark.parametrize(
    ("options", "imports"),
    [
        ([], "import importlib.metadata as m\nassert m.version('toy') == '1.5'\n"),
        (["--build-command", "python setup.py build_ext --inplace"], ""),
    ],
)
def test_a_compiled_extension_is_built_for_each_commit(installed, tmp_path, options, imports):
    repository = Repository(tmp_path / "größe 2", branch="trunk")
    package = {"setup.py": SET_UP, "toy/__init__.py": f"{imports}from toy_c import cost"}
    repository.commit("Kernels", {**package, "toy.c": EXTENSION.replace("COST", "100")})
    adopt(repository, installed, *options)
    repository.hide_torch()
    repository.environ["PYTHONPATH"] += f":{installed}"
    repository.commit("Track", {"benchmarks/starter.py": COST})
    repository.git("switch", "--quiet", "--create", "change")
    repository.commit("Slower", {"toy.c": EXTENSION.replace("COST", "150")})

    repository.asv("run")
    (row,) = table_rows(repository.asv("compare", "trunk", "HEAD")).values()
    assert row == ["+", "100", "150", "1.500"]
    repository.asv("publish")
    assert (repository.root / ".asv/html/index.html").exists()
    (case,) = repository.gate("trunk", "HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (100, 150)


def test_the_gate_works_in_the_virtual_environments_of_an_existing_set_up(installed, tmp_path):
    wheels = tmp_path / "wheels"
    needed = "asv-runner", "pympler", "pip", "setuptools", "wheel", "build"
    download = [sys.executable, "-m", "pip", "download", "-q", "--retries=0", "-d", wheels, *needed]
    if subprocess.run(download).returncode:
        pytest.skip("asv's virtual environments need a package index")
    repository = Repository(tmp_path / "theirs")
    repository.environ |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    # asv looks for this Python version by name, where a version manager's shim may come first.
    repository.environ["PATH"] = os.pathsep.join(
        [sysconfig.get_path("scripts"), *os.get_exec_path()]
    )
    # A copy, because pip's builds would double this test's time.
    packages = f"{{env_dir}}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    copy = "python -c 'import shutil, sys; shutil.copy(*sys.argv[1:])' {build_dir}/toy.py"
    commands = {"build_command": [], "install_command": [f"{copy} {packages}"]}
    conf = {"version": 1, "project": "toy", "repo": ".", "environment_type": "virtualenv"}
    files = {
        "asv.conf.json": json.dumps(conf | commands | {"uninstall_command": []}),
        "benchmarks/__init__.py": "",
        "benchmarks/cost.py": COST,
    }
    repository.commit("Base", {**files, "toy.py": "cost = lambda: 100"})
    adopt(repository, installed)
    repository.commit("Slower", {"toy.py": "cost = lambda: 150"})
    (case,) = repository.gate("HEAD~1", "HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (100, 150)
    repository.write({"toy.py": "cost = lambda: 200"})
    (case,) = repository.gate("HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (150, 200)
