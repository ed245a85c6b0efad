"""The truth about twelve commits that were measured on an H100 is known."""

import json
import shutil

import pytest

from tests.kernelwatch.recorded import Recorded
from tests.scratch import table_rows

# Each commit, and the state of the Triton and the CUDA kernel at it.
KERNELS = {
    "ad508a80": "aa",
    "30e03f5f": "aa",
    "8fccf622": "aa",
    "97925ba8": "ba",
    "76d64b6c": "ba",
    "e431f39f": "ba",
    "b5d106bc": "ba",
    "92df552e": "bb",
    "84dbed79": "bb",
    "34829529": "cb",
    "37baad15": "bb",
    "537b5500": "bb",
}


@pytest.fixture
def project(h100, tmp_path):
    """The results, filed under new commits that make the same edits. Each is tagged."""
    project = Recorded(tmp_path / "project")
    shutil.copytree(h100 / "results", project.results_dir, dirs_exist_ok=True)
    for old, kernels in KERNELS.items():
        new = project.commit(old, {"src/toy/__init__.py": f"# {kernels}", "NOTES.txt": old})
        project.git("tag", f"was-{old}")
        project.hashes.append(new)
        for path in list(project.results_dir.glob(f"*/{old}-*")):
            if path.suffix == ".json":
                path.write_text(json.dumps({**json.loads(path.read_text()), "commit_hash": new}))
            path.rename(path.with_name(path.name.replace(old, new[:8])))
    return project


@pytest.mark.parametrize("without", [0, 1, 2])
def test_the_eight_slowed_cases_the_wrong_kernel_and_nothing_else(project, without):
    for commit in project.hashes[:without]:
        for path in list(project.results_dir.glob(f"*/{commit[:8]}-*")):
            path.unlink()
    rows = [row for row in project.rows() if ".time_" in row["benchmark"] or row.get("kind")]
    names = dict(zip(project.hashes, KERNELS, strict=True))
    found = [(names[r["after"]], r["params"][0], r["status"], r["state"]) for r in rows]
    assert found == [
        *[("97925ba8", "'triton'", "confirmed", "open")] * 6,
        *[("92df552e", "'cuda'", "confirmed", "open")] * 2,
        *[("34829529", "'triton'", "confirmed", "fixed")] * 6,
    ]
    assert {names[row["after"]] for row in project.rows()} == {"97925ba8", "92df552e", "34829529"}


def test_compare_does_not_blame_the_commit_that_changes_no_code(project):
    output = project.asv("compare", "was-37baad15", "was-537b5500")
    rows = table_rows(output)
    assert {row[0] for row in rows.values()} == {""}
    assert rows["rmsnorm.Tokens.time_forward('triton', False, 1024)"][3] == "~1.025"
    assert "no commit's doing" in output
