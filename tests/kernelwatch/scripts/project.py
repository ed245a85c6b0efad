"""A scratch project for scripts, with Triton's real `testing` module and little else."""

import importlib.util
from pathlib import Path

from tests.kernelwatch.warm import WarmScratch

TESTING = Path(importlib.util.find_spec("triton").origin).with_name("testing.py")
# The host timer's clock is the work that the toy package has done, so every time is exact.
CLOCK = """
import time, asv_runner.benchmarks.time as timing
time.worked = 0.0
timing.wall_timer = lambda: time.worked
"""
TOY = "import time\ndef work(microseconds):\n    time.worked += {} * 1e-6 * microseconds\n"


def scripted(root, **settings):
    """Importing all of Triton would take most of a test's time."""
    project = WarmScratch(
        root, **{"scripts": ["bench/*.py"], "preload": [], "rounds": 1} | settings
    )
    project.hide_torch()
    stand_ins = {
        "notes/triton/__init__.py": "from . import testing",
        "notes/triton/language.py": "",
        "notes/triton/runtime.py": "",
        "notes/triton/testing.py": TESTING.read_text(),
        "notes/sitecustomize.py": (root / "notes/sitecustomize.py").read_text() + CLOCK,
    }
    project.write(
        {**stand_ins, "benchmarks/__init__.py": None, "src/toy/__init__.py": TOY.format(1)}
    )
    (root / "benchmarks").rmdir()
    return project


def script(body, ending="bench.run(print_data=True)", **options):
    """With one plot, whose function has this body."""
    config = {"x_names": ["n"], "x_vals": [1000], "line_arg": "provider", "line_vals": ["ours"]}
    config |= {"line_names": ["Ours"], "plot_name": "p", "args": {}, "ylabel": "ms"} | options
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return (
        "import toy, triton\nfrom triton.testing import do_bench\n"
        f"@triton.testing.perf_report(triton.testing.Benchmark(**{config!r}))\n"
        f"def bench(n, provider, **rest):\n{lines}{ending}\n"
    )


PLAIN = "return do_bench(lambda: toy.work(n))"
