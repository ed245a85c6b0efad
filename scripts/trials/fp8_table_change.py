"""Commits a change to one entry of this GPU's table in a scratch clone, and runs `asv compare`.

Fails unless the comparison marks the one case that the entry serves, and none of its neighbours.
Arguments go to `asv run`.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from llm_kernels.fp8 import _tables
from llm_kernels.fp8._problems import Shape

PROJECT = Path(__file__).resolve().parents[2]
ENTRY = _tables.Key("cuda", True, Shape(16, 7168, 8192))
# The buckets on either side, other weights, and the other accumulation mode.
CASES = (
    r"fp8\.Gemm\.time_gemm\('cuda', (1|16|32), '(7168x8192|8192x3584)'\)"
    r"|fp8\.PreciseGemm\.time_gemm\('cuda', 16, '7168x8192'\)"
)
EXPECTED = ["fp8.Gemm.time_gemm('cuda', 16, '7168x8192')"]


def run(folder: Path, *command: str | Path) -> str:
    environ = os.environ | {"KERNELWATCH_FULL": "1"}
    return subprocess.check_output(command, cwd=folder, env=environ, text=True)


def commit_the_change(clone: Path) -> None:
    path = (
        clone / "src/llm_kernels/fp8/tables" / _tables.path_for(torch.cuda.get_device_name()).name
    )
    table = _tables.read(path)
    if ENTRY not in table:
        sys.exit(f"{path.name} lacks {ENTRY}: run the tuner and commit its table first")
    _tables.write(path, {**table, ENTRY: replace(table[ENTRY], stages=2, burst=1)})
    author = "-c", "user.name=Trial", "-c", "user.email=trial@example.com"
    run(clone, "git", *author, "commit", "--quiet", "--all", "--message", "Use two stages")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        clone, asv = Path(folder), (sys.executable, "-m", "asv")
        run(PROJECT, "git", "clone", "--quiet", PROJECT, clone)
        run(clone, "git", "checkout", "--quiet", "-B", "main")
        commit_the_change(clone)
        print(run(clone, "git", "show", "--unified=0", "--format=%s"), flush=True)
        run(clone, *asv, "run", "HEAD~2..HEAD", "--bench", CASES, *sys.argv[1:])
        comparison = run(clone, *asv, "compare", "HEAD~1", "HEAD")
    print(comparison)
    marked = re.findall(r"^\| *[-+!] .*(fp8\.\w+\.time_gemm\(.*?\))", comparison, re.MULTILINE)
    if marked != EXPECTED:
        sys.exit(f"Expected only {EXPECTED} to be marked, got {marked}")


if __name__ == "__main__":
    main()
