import pytest

from tests.kernelwatch.warm import FakeScratch


@pytest.fixture
def start(tmp_path):
    """Makes a project whose first commit has this suite and this package."""

    def make(suite, package, **settings):
        project = FakeScratch(tmp_path / "project", **settings)
        project.hide_torch()
        project.commit("Base", {"benchmarks/b.py": suite, "src/toy/__init__.py": package})
        return project

    return make
