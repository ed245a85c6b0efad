"""Prints the seconds from each save to the first estimate and to the verdict of `gate --watch`.

    python scripts/trials/watch_latency.py [CASE]

It watches one case of the Triton RMSNorm in a scratch clone of HEAD, and needs a GPU. Triton
compiles each new text, unless an earlier trial did. The saves marked "again" compile nothing.
"""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from scratch_clone import TRITON, Clone

CASE = "rmsnorm.Tokens.time_forward('triton', False, 1024)"
SCALE = "    scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) * (1.0 / HIDDEN) + eps)\n"
# It changes no bit of the result, which the compiler cannot know.
DELAY = "    for _ in range({}):\n        scale = tl.maximum(scale, tl.sin(scale) - 2.0)\n"
# Each follows the line that computes the scale, and has the exit code that it should get.
EDITS = [
    ("a comment", "    # One for each row.\n", 0),
    ("a slowdown", DELAY.format(2), 1),
    ("a huge one", DELAY.format(300), 1),
    ("the comment again", "    # One for each row.\n", 0),
    ("the slowdown again", DELAY.format(2), 1),
    ("the huge one again", DELAY.format(300), 1),
    ("a wrong kernel", "    scale *= 1.5\n", 1),
    ("an illegal address", "    out += 2**44\n", 1),
    ("a syntax error", "    scale = (\n", 1),
]
MOST_SECONDS = 120


def main() -> int:
    deadline = time.monotonic() + MOST_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        clone, report = Clone(Path(folder, "clone"), {}), Path(folder, "gate.json")
        kernel = clone.folder / TRITON
        if SCALE not in (text := kernel.read_text()):
            sys.exit(f"{TRITON} no longer has {SCALE!r}: update this script")
        arguments = ["main", "--watch", "--json", report, "--bench", (*sys.argv[1:], CASE)[0]]
        command = [sys.executable, "-m", "kernelwatch", "gate", *arguments]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        lines: queue.Queue[str] = queue.Queue()
        rows, surprises = [], 0
        with subprocess.Popen(command, cwd=clone.folder, **streams) as watch:
            threading.Thread(target=lambda: list(map(lines.put, watch.stdout)), daemon=True).start()
            try:
                for name, addition, expected in [("the start", "", 0), *EDITS]:
                    if addition:
                        kernel.write_text(text.replace(SCALE, SCALE + addition, 1))
                    first, last = follow(lines, deadline)
                    found = json.loads(report.read_text())
                    surprises += found["exit_code"] != expected
                    verdicts = ", ".join(each["verdict"] for each in found["findings"]) or "same"
                    facts = f"exit {found['exit_code']}, {verdicts}, {found['rounds']} rounds"
                    rows.append(f"{name:20}{first:10.1f}{last:10.1f}  {facts}")
            except queue.Empty:
                rows.append(f"There was no time for the rest, from {name} on.")
                surprises += 1
            finally:
                watch.terminate()
    print(f"\n{'Save':20}{'Estimate':>10}{'Verdict':>10}", *rows, sep="\n")
    return 1 if surprises else 0


def follow(lines: queue.Queue[str], deadline: float) -> tuple[float, float]:
    """Returns the seconds to the first estimate or failure, and to the verdict."""
    started, first = time.monotonic(), None
    while True:
        line = lines.get(timeout=max(deadline - time.monotonic(), 0))
        seconds = time.monotonic() - started
        print(f"{seconds:6.2f}  {line}", end="", flush=True)
        if first is None and ("So far:" in line or " failed: " in line):
            first = seconds
        if line.startswith("Waiting for a save"):
            return first or seconds, seconds


if __name__ == "__main__":
    sys.exit(main())
