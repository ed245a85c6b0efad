"""Comparing and publishing must start quickly on any machine, and workers in any environment."""

import importlib
import subprocess
import sys
import venv
from pathlib import Path

from tests.scratch import Scratch

SCRIPT = """
import importlib, pkgutil, sys
for package in ("store", "compare", "history", "report"):
    module = importlib.import_module(f"kernelwatch.{package}")
    for found in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
        importlib.import_module(found.name)
print(sorted({"torch", "asv", "llm_kernels"} & set(sys.modules)))
import kernelwatch.plugin.hooks
print(sorted({"torch", "llm_kernels"} & set(sys.modules)))
"""


def test_only_workers_import_torch_and_judging_needs_no_asv():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "[]\n[]\n"


def test_a_worker_needs_only_asv_runner(tmp_path):
    """In a real environment that has nothing else, neither NumPy nor our other dependencies."""
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = tmp_path.glob("bare/lib/*/site-packages")
    for module in map(importlib.import_module, ("asv_runner", "importlib_metadata", "zipp")):
        (packages / module.__name__).symlink_to(Path(module.__file__).parent)
    project = Scratch(tmp_path / "project")
    project.commit("Suite", {"benchmarks/b.py": "def time_it():\n    pass"})
    output = project.asv("run", "--python", str(tmp_path / "bare/bin/python"))
    assert "b.time_it" in output and "host" in output
