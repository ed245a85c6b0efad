"""A copy of the working tree is kept under a hash of its files, so it must match them."""

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.git.command import Git
from kernelwatch.git.trees import Revision
from kernelwatch.project.working_tree import WorkingTree
from tests.scratch import Repository


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "project")
    repository.commit("Start", {"kernel.py": "", "CMakeLists.txt": ""})
    repository.write({"new.cu": "", "run.log": ""})
    return repository


def copy_after_editing(repository, name):
    revision = Revision(Git(repository.root), None)
    assert name in revision.entries
    repository.write({name: "edited"})
    WorkingTree(revision).checkout(copy := repository.root.with_name("copy"), "")
    return copy


@pytest.mark.parametrize("name", ["kernel.py", "CMakeLists.txt", "new.cu"])
def test_a_source_that_changes_meanwhile_is_refused(repository, name):
    with pytest.raises(UsageError, match=f"{name} changed while"):
        copy_after_editing(repository, name)


def test_a_log_may_grow(repository):
    assert (copy_after_editing(repository, "run.log") / "new.cu").exists()
