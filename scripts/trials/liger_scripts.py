"""Tracks Liger's benchmark scripts as they are, on a GPU: liger_scripts.py CHECKOUT PART...

`count` lists the cases of every script. `gate` plants a slowdown in the RMSNorm kernel, has it
found through Liger's own script, and sets the times beside CUPTI's. Both work on a copy.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from kernelwatch.model.case import all_series, cases_of
from kernelwatch.model.sample import NoAnswer
from kernelwatch.model.scripts import is_stand_in
from kernelwatch.model.tasks import Describe
from kernelwatch.project.environments import Environments
from kernelwatch.project.project import open_project

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "figures"))

CONFIG = {
    "version": 1,
    "project": "liger_kernel",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".kernelwatch.plugin"],
    "environment_type": "kernelwatch",
    "env_dir": ".git/asv",
    "kernelwatch": {"scripts": ["benchmark/scripts/*.py"], "peers": ["'(huggingface|torch)'"]},
}
KERNEL = Path("src/liger_kernel/ops/rms_norm.py")
STORE = "    tl.store(y_base + col_offsets, Y_row, mask=mask)\n"
# A sine is always below 2, so the result is the same.
SLOW_STORE = """\
    waste = X_row.to(tl.float32)
    for _ in range(4):
        waste = tl.sin(waste)
    tl.store(y_base + col_offsets, Y_row, mask=mask & (waste < 2))
"""
TOKENS = 8192
CASE = f"benchmark_rms_norm.time_forward_fn.*'liger'.*x={TOKENS}"


def copy(checkout: Path, folder: Path) -> None:
    shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".git", "__pycache__"))
    (folder / "asv.conf.json").write_text(json.dumps(CONFIG))
    identity = "-c", "user.name=Trial", "-c", "user.email=trial@example.com"
    for step in "init --quiet --initial-branch=main", "add --all", "commit --quiet --message=Trial":
        subprocess.run(["git", *identity, *step.split()], cwd=folder, check=True)


def count(seconds: float, only: str) -> None:
    started = time.monotonic()
    with open_project(None, None, print) as project:
        build = project.build(project.commit("HEAD"), Environments(project, "trial").get())
        project.host.system(build.environment)

        def describe(script: str) -> str:
            begun = time.monotonic()
            (result,) = project.host.run(
                build, [Describe(script, max(started + seconds - begun, 1))]
            )
            if isinstance(found := result.answer, NoAnswer):
                state = "unfinished" if "timed out" in found.summary else "failed"
                detail = found.summary
            else:
                assert isinstance(found, list)
                cases = [c for c in cases_of(all_series(found)) if not is_stand_in(c.benchmark)]
                errors = [each.doc or "it calls no timer" for each in found if is_stand_in(each)]
                state = "failed" if not cases else "in part" if errors else "tracked"
                detail = "; ".join([f"{len(cases)} cases", *errors])
                state = "crowded" if re.search("out of memory|busy", detail) else state
            took = time.monotonic() - begun
            print(f"{state:10} {took:4.0f} s  {Path(script).name}: {detail}", flush=True)
            return state

        scripts = [each for each in build.suite.scripts.files() if re.search(only, each)]
        # Those that make a vocabulary's weights take longest, so they start first.
        scripts.sort(key=lambda each: not any(w in each for w in ("_loss", "linear", "embedding")))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            states = list(pool.map(describe, scripts))
        # The commands also try these again, alone.
        pairs = zip(scripts, states, strict=True)
        states = [describe(script) if state == "crowded" else state for script, state in pairs]
    totals = ", ".join(f"{states.count(each)} {each}" for each in sorted(set(states)))
    print(f"{len(scripts)} scripts in {time.monotonic() - started:.0f} s: {totals}", flush=True)


def cupti_seconds() -> float:
    """Times Liger's own set-up of the case, sharing no code with the tracker."""
    import cupti_durations
    import torch

    sys.path[:0] = "benchmark/scripts", "src"
    with mock.patch("importlib.metadata.version", return_value="0"):
        import utils
    from benchmark_rms_norm import setup_rms_norm

    options = {"hidden_size": 4096, "dtype": torch.bfloat16, "eps": 1e-6}

    def make() -> SimpleNamespace:
        x, layer = setup_rms_norm(utils.SingleBenchmarkRunInput(TOKENS, "liger", "", options))
        return SimpleNamespace(x=x, layer=layer, bytes_moved=2 * x.nbytes)

    def call(instance: SimpleNamespace) -> None:
        instance.output = instance.layer(instance.x)

    return cupti_durations.kernel_seconds(make, call)


def gate() -> None:
    sources = {"before": KERNEL.read_text()}
    sources["after"] = sources["before"].replace(STORE, SLOW_STORE, 1)
    if sources["after"] == sources["before"]:
        sys.exit(f"{KERNEL} no longer has the line that the slowdown replaces")
    KERNEL.write_text(sources["after"])
    report = Path(".git/report.json")
    for attempt in "first", "second":
        started = time.monotonic()
        command = "-m", "kernelwatch", "gate", "HEAD", "--bench", CASE, "--json", str(report)
        code = subprocess.call([sys.executable, *command])
        print(f"The {attempt} gate: exit {code} in {time.monotonic() - started:.1f} s", flush=True)
    cases = json.loads(report.read_text())["cases"]
    case = next(each for each in cases if not each["peer"] and each["evidence"])
    for side, source in sources.items():
        KERNEL.write_text(source)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            true, reported = pool.apply(cupti_seconds), case[side]
        figures = f"{1e6 * reported:.2f} us reported, {1e6 * true:.2f} us by CUPTI"
        print(f"{side}: {figures}, {100 * (reported / true - 1):+.1f}%", flush=True)
    KERNEL.write_text(sources["before"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("parts", nargs="+", choices=["count", "gate"])
    parser.add_argument("--seconds", type=float, default=120, help="when the count gives up")
    parser.add_argument("--only", default="", help="a pattern for the scripts to count")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy(args.checkout, folder := Path(scratch, "liger"))
        with contextlib.chdir(folder):
            if "gate" in args.parts:
                gate()
            if "count" in args.parts:
                count(args.seconds, args.only)
            print("Left in the repository:", flush=True)
            subprocess.run(["git", "status", "--short", "--ignored"], check=True)


if __name__ == "__main__":
    main()
