"""Comparing and publishing must start quickly on any machine."""

import subprocess
import sys

SCRIPT = """
import importlib, pkgutil, sys
for package in ("store", "judge", "report"):
    module = importlib.import_module(f"kernelwatch.{package}")
    for found in pkgutil.walk_packages(module.__path__, f"{module.__name__}."):
        importlib.import_module(found.name)
print(sorted({"torch", "asv", "llm_kernels"} & set(sys.modules)))
import kernelwatch.plugin.hooks
print(sorted({"torch", "llm_kernels"} & set(sys.modules)))
"""


def test_only_workers_import_torch_and_only_the_plugin_asv():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "[]\n[]\n"
