"""Whose fault it is when the GPU's memory runs out."""

import os

from tests.kernelwatch.signed_project import SignedProject

SUITE = """
class OutOfMemoryError(Exception):
    pass

def time_it():
    raise OutOfMemoryError("CUDA out of memory")
"""


def test_it_is_the_commits_only_if_no_other_process_uses_the_gpu(tmp_path):
    project = SignedProject(tmp_path)
    commit = project.commit("Large", {"benchmarks/b.py": SUITE})
    (other := project.root / "notes" / f"context-{os.getpid()}").touch()
    assert "The machine is at fault" in project.asv("run", expect=1)
    assert not list(project.results_dir.glob(f"*/{commit[:8]}*.json*"))
    other.unlink()
    assert "CUDA out of memory" in project.asv("run", expect=2)
    assert project.values(commit) == {("b.time_it",): None}
