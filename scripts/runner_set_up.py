"""Installs kernelwatch for a GitHub Actions job: runner_set_up.py measure|publish

measure: the pinned GPU stack with the peers, installed once and kept in the runner's tool cache.
publish: everything but the GPU stack, which storing and publishing never import.
"""

import hashlib
import os
import re
import shutil
import sys
import tomllib
import venv
from pathlib import Path

import set_up

CONSTRAINTS = set_up.PROJECT / ".github" / "gpu-constraints.txt"
RESULTS = set_up.PROJECT / ".asv" / "results"
GPU_STACK = r"(torch|triton|cuda-[\w-]+)\b"
# Main's, and that of a pull request which changes the pins.
ENVIRONMENTS_KEPT = 2


def to_measure() -> Path:
    if shutil.which("nvidia-smi") is None or "GPU" not in set_up.output("nvidia-smi", "-L"):
        sys.exit("This runner has no GPU: nvidia-smi -L lists none.")
    kept = Path(os.environ["RUNNER_TOOL_CACHE"], "kernelwatch", os.environ["GITHUB_REPOSITORY_ID"])
    recipe = CONSTRAINTS.read_bytes() + os.fsencode(sys.base_prefix) + sys.version.encode()
    folder = kept / "environments" / hashlib.sha256(recipe).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    by_last_use = sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)
    for stale in by_last_use[:-ENVIRONMENTS_KEPT]:
        shutil.rmtree(stale)
    os.environ["PIP_CONSTRAINT"] = CONSTRAINTS.as_uri()
    set_up.main(folder, ["peers"])

    # Each checkout wipes the workspace. Here, results that did not reach the branch await the
    # next run.
    (kept / "results").mkdir(exist_ok=True)
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.unlink(missing_ok=True)
    RESULTS.symlink_to(kept / "results")
    return folder


def to_publish() -> Path:
    folder = Path(os.environ["RUNNER_TEMP"], "kernelwatch")
    venv.create(folder, with_pip=True, symlinks=True)
    project = tomllib.loads((set_up.PROJECT / "pyproject.toml").read_text())["project"]
    python = folder / "bin" / "python"
    set_up.install(python, *(d for d in project["dependencies"] if not re.match(GPU_STACK, d)))
    set_up.install(python, "--no-deps", "--editable", str(set_up.PROJECT))
    return folder


if __name__ == "__main__":
    roles = {"measure": to_measure, "publish": to_publish}
    if len(sys.argv) != 2 or sys.argv[1] not in roles:
        sys.exit(__doc__)
    programs = roles[sys.argv[1]]() / "bin"
    with Path(os.environ["GITHUB_PATH"]).open("a") as later_steps:
        print(programs, file=later_steps)
