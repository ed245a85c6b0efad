"""Other people's repositories, measured by a kernelwatch that is installed outside the checkout."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import json5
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
# asv starts pip four times for each environment. This links the packages that are here instead.
PIP = """
import pathlib, sys, sysconfig
pathlib.Path(sys.executable).with_name("pip").touch(0o755)
for package in map(pathlib.Path, {packages!r}):
    if not (link := pathlib.Path(sysconfig.get_path("purelib"), package.name)).exists():
        link.symlink_to(package)
"""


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
    """From a git address, of which pip builds a wheel."""
    folder = tmp_path_factory.mktemp("installed")
    address = f"git+{source.as_uri()}"
    options = *OFFLINE, "--no-compile", "--target", folder
    subprocess.run([sys.executable, "-m", "pip", "install", address, *options], check=True)
    return folder


def contents(folder):
    paths = (p for name in ("kernelwatch", "llm_kernels") for p in (folder / name).rglob("*"))
    wanted = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder): path.read_bytes() for path in wanted}


def test_an_installation_has_every_file(source, installed):
    assert contents(installed) == contents(source / "src")
    assert {".cu", ".cuh", ".js", ".css", ".yml"} <= {path.suffix for path in contents(installed)}


def adopt(repository, installed, *options):
    repository.environ["PYTHONPATH"] = str(installed)
    # Otherwise each process would compile the installation anew.
    repository.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    assert str(installed) in repository.run("site")
    repository.run("kernelwatch", "init", "--package", "toy", *options)
    repository.results_dir = repository.root / ".asv/results"
    conf = json5.loads((repository.root / "asv.conf.json").read_text())
    conf["kernelwatch"]["rounds"] = 2
    repository.write({"asv.conf.json": json.dumps(conf)})


def hide_torch(repository, installed):
    repository.hide_torch()
    repository.environ["PYTHONPATH"] += f":{installed}"


@pytest.mark.slow
def test_the_starter_benchmark_runs(installed, tmp_path):
    repository = Repository(tmp_path / "größe 1", branch="trunk")
    repository.commit("Kernels", {"src/toy/__init__.py": ""})
    adopt(repository, installed)
    commit = repository.commit("Track")
    repository.asv("run", "--quick")
    assert repository.values(commit)["starter.Starter.time_forward", "256"] > 0
    assert repository.git("status", "--porcelain") == ""

    hide_torch(repository, installed)
    repository.write({"benchmarks/starter.py": COST, "src/toy/__init__.py": "cost = lambda: 4321"})
    assert "4321" in repository.asv("run", "--python=same", "--quick", "--bench", "cost")


def slowed_extension(installed, root, imports, *options):
    repository = Repository(root, branch="trunk")
    package = {"setup.py": SET_UP, "toy/__init__.py": f"{imports}from toy_c import cost"}
    repository.commit("Kernels", {**package, "toy.c": EXTENSION.replace("COST", "100")})
    adopt(repository, installed, *options)
    hide_torch(repository, installed)
    repository.commit("Track", {"benchmarks/starter.py": COST})
    repository.git("switch", "--quiet", "--create", "change")
    repository.commit("Slower", {"toy.c": EXTENSION.replace("COST", "150")})
    return repository


@pytest.mark.slow
def test_a_compiled_extension_is_built_into_a_wheel_for_each_commit(installed, tmp_path):
    imports = "import importlib.metadata as m\nassert m.version('toy') == '1.5'\n"
    repository = slowed_extension(installed, tmp_path / "größe 2", imports)
    repository.asv("run")
    (row,) = table_rows(repository.asv("compare", "trunk", "HEAD")).values()
    assert row == ["+", "100", "150", "1.500"]
    repository.asv("publish")
    assert (repository.root / ".asv/html/index.html").exists()


def test_a_compiled_extension_is_built_in_place_for_each_side(installed, tmp_path):
    command = "--build-command", "python setup.py build_ext --inplace"
    repository = slowed_extension(installed, tmp_path / "größe 3", "", *command)
    (case,) = repository.gate("trunk", "HEAD", expect=1)["cases"]
    assert (case["before"], case["after"]) == (100, 150)


@pytest.mark.slow
def test_the_gate_works_in_the_virtual_environments_of_an_existing_set_up(installed, tmp_path):
    repository = Repository(tmp_path / "theirs")
    needed = [importlib.util.find_spec(name).origin for name in ("asv_runner", "pympler")]
    (tmp_path / "pip.py").write_text(PIP.format(packages=[str(Path(p).parent) for p in needed]))
    repository.environ |= {"ASV_PYTHONPATH": str(tmp_path), "VIRTUALENV_NO_SEED": "1"}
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
