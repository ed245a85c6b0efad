"""The truth about twelve commits that were measured on an H100 and on an H200 is known."""

import json
import shutil

from tests.kernelwatch.recorded import Recorded
from tests.scratch import table_rows

# Each commit on the H100 and on the H200, and the state of the Triton and the CUDA kernel at it.
COMMITS = [
    ("ad508a80", "120be5e0", "aa"),
    ("30e03f5f", "0b057aa2", "aa"),
    ("8fccf622", "833ad9ef", "aa"),
    ("97925ba8", "62ee4051", "ba"),
    ("76d64b6c", "110f38fe", "ba"),
    ("e431f39f", "29f1c4e2", "ba"),
    ("b5d106bc", "eb9546fb", "ba"),
    ("92df552e", "3ae1a328", "bb"),
    ("84dbed79", "eca714ca", "bb"),
    ("34829529", "88315915", "cb"),
    ("37baad15", "8482c613", "bb"),
    ("537b5500", "c0646ff7", "bb"),
]
TRITON_EDIT, CUDA_EDIT, WRONG, REVERT, LAST = 3, 7, 9, 10, 11


def project_of(released):
    """The results, filed under new commits that make the same edits."""
    project = Recorded(released / "project")
    shutil.copytree(released / "results", project.results_dir, dirs_exist_ok=True)
    for on_h100, on_h200, kernels in COMMITS:
        old = on_h100 if released.name == "h100" else on_h200
        new = project.commit(old, {"src/toy/__init__.py": f"# {kernels}", "NOTES.txt": old})
        project.hashes.append(new)
        for path in list(project.results_dir.glob(f"*/{old}-*")):
            if path.suffix == ".json":
                path.write_text(json.dumps({**json.loads(path.read_text()), "commit_hash": new}))
            path.rename(path.with_name(path.name.replace(old, new[:8])))
    return project


def test_changes_finds_the_two_edits_the_wrong_kernel_and_nothing_else(released):
    project = project_of(released)
    # On the H200, the edit makes one Triton case faster.
    states = ["open"] * 6 if released.name == "h100" else [*["open"] * 4, None, "open"]
    expected = [
        *((TRITON_EDIT, "'triton'", "confirmed", state) for state in states),
        *[(CUDA_EDIT, "'cuda'", "confirmed", "open")] * 2,
        *[(WRONG, "'triton'", "confirmed", "fixed")] * 6,
    ]
    # The answer is the same with fewer and fewer results before the first edit.
    for oldest in project.hashes[:TRITON_EDIT]:
        rows = [row | {"at": project.hashes.index(row["after"])} for row in project.rows()]
        times = [row for row in rows if ".time_" in row["benchmark"] or row.get("kind")]
        assert [(r["at"], r["params"][0], r["status"], r["state"]) for r in times] == expected
        assert {row["at"] for row in rows} == {TRITON_EDIT, CUDA_EDIT, WRONG}
        for path in list(project.results_dir.glob(f"*/{oldest[:8]}-*")):
            path.unlink()


def test_compare_does_not_blame_the_commit_that_changes_no_code(h100):
    project = project_of(h100)
    output = project.asv("compare", project.hashes[REVERT], project.hashes[LAST])
    rows = table_rows(output)
    assert {row[0] for row in rows.values()} == {""}
    assert rows["rmsnorm.Tokens.time_forward('triton', False, 1024)"][3] == "~1.025"
    assert "no commit's doing" in output
