"""Gates changes to an autotuned kernel on a GPU: autotuned.py FLA_CHECKOUT [COMMENTS]

It works on a clone of flash-linear-attention, with the benchmark script of its `l2norm` as it is.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

KERNEL = "fla/modules/l2norm.py"
CASES = r"\(16, 2048, (2, 1024|16, 128)\), 'fused'"
CONFIG = {
    "version": 1,
    "project": "fla",
    "repo": ".",
    "plugins": [".kernelwatch.plugin"],
    "environment_type": "kernelwatch",
    "env_dir": ".git/asv",
    "default_benchmark_timeout": 300,
    "kernelwatch": {"scripts": ["benchmarks/modules/benchmark_l2norm.py"]},
}
STORE = "    tl.store(rstd + i_t, b_rstd)\n"
# One row in 24 is read again, from far away.
EXTRA = (
    "    if i_t % 24 == 0:\n"
    "        far = ((i_t + tl.num_programs(0) // 2) % tl.num_programs(0) - i_t) * D\n"
    "        b_rstd += 1e-30 * tl.sum(tl.load(x + far + cols, mask=mask).to(tl.float32))\n"
)
WARPS = "for num_warps in NUM_WARPS_AUTOTUNE]"


def gate(clone: Path, title: str, old: str, new: str) -> dict[str, Any]:
    file, report = clone / KERNEL, clone / ".git" / "gate.json"
    before, started = file.read_text(), time.monotonic()
    assert old in before, f"{KERNEL} no longer has {old!r}"
    file.write_text(before.replace(old, new, 1))
    command = [sys.executable, "-m", "kernelwatch", "gate", "HEAD", "-b", CASES, "--json", report]
    done = subprocess.run(command, cwd=clone, capture_output=True, text=True, check=False)
    file.write_text(before)
    found: dict[str, Any] = json.loads(report.read_text())
    print(f"{title}: exit {done.returncode} in {time.monotonic() - started:.1f} s")
    for case in (each for each in found["cases"] if each["evidence"]):
        sides = [
            (each.get("signature"), [choice["config"] for choice in each.get("choices", ())])
            for each in case["evidence"].values()
        ]
        print("   ", case["params"][0], case["verdict"], case["ratio"], *sides, flush=True)
    if done.returncode or "not compared" in done.stdout or title == "comment 1":
        print(done.stderr, done.stdout, flush=True)
    return found


def main(checkout: str, comments: str = "10") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "fla")
        subprocess.run(["git", "clone", "--quiet", checkout, clone], check=True)
        (clone / "asv.conf.json").write_text(json.dumps(CONFIG))
        identity = "-c", "user.name=Trial", "-c", "user.email=trial@example.com"
        for command in ["add", "--all"], [*identity, "commit", "--quiet", "-m", "Set up"]:
            subprocess.run(["git", *command], cwd=clone, check=True)
        for number in range(1, int(comments) + 1):
            found = gate(
                clone, f"comment {number}", "BT_LIST =", "# A comment\n" * number + "BT_LIST ="
            )
        gate(clone, "a slowdown", STORE, EXTRA + STORE)
        choices = (
            c
            for case in found["cases"]
            if case["evidence"]
            for c in case["evidence"]["after"]["choices"]
        )
        choice = next(each for each in choices if each["kernel"] == "l2norm_fwd_kernel1")
        print("the candidates:", choice["times"])
        # Losing one of several equals costs nothing, so all within a percent go.
        best = [
            int(re.findall(r"num_warps=(\d+)", k)[0])
            for k, t in choice["times"].items()
            if t < 1.01
        ]
        gate(clone, f"without {best}", WARPS, f"{WARPS[:-1]} if num_warps not in {best}]")


if __name__ == "__main__":
    main(*sys.argv[1:])
