import shutil
from pathlib import Path

import pytest

from tests.scratch import Scratch

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def our_suite(tmp_path):
    """Makes a project of our kernels and benchmarks. Returns it and its commit."""

    def make(**settings):
        project = Scratch(tmp_path, rounds=1, packages=["llm_kernels"], **settings)
        for folder in ("benchmarks", "src/llm_kernels"):
            shutil.copytree(PROJECT / folder, tmp_path / folder, dirs_exist_ok=True)
        return project, project.commit("Kernels")

    return make
