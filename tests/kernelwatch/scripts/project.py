"""A scratch project for scripts, with Triton's real `testing` module and little else."""

import importlib.util
import multiprocessing
import os
import tempfile
import traceback
from pathlib import Path

from kernelwatch.model.build import Build, Suite
from kernelwatch.model.case import all_series, cases_of
from kernelwatch.model.scripts import Scripts
from kernelwatch.model.settings import Settings
from kernelwatch.worker.suites.scripts.loader import ScriptLoader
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


def in_a_fork(function):
    """A program changes its process for good, and torch is too slow to import again."""
    ours, theirs = multiprocessing.Pipe()

    def answer():
        try:
            theirs.send(function())
        except BaseException:
            theirs.send(AssertionError(traceback.format_exc()))

    (process := multiprocessing.get_context("fork").Process(target=answer)).start()
    theirs.close()
    result = ours.recv()
    process.join()
    if isinstance(result, AssertionError):
        raise result
    return result


class Program:
    """Files in a folder, whose first is run as a worker would run it. NumPy is measured."""

    def __init__(self, root, files, entry=None, **settings):
        self.root = Path(tempfile.mkdtemp(dir=root))
        for name, text in files.items():
            (self.root / name).parent.mkdir(exist_ok=True, parents=True)
            (self.root / name).write_text(text)
        settings = Settings(
            **{"packages": ["numpy"], "scripts": [entry or next(iter(files))]} | settings
        )
        suite = Suite(scripts=Scripts.of(self.root, settings), root=self.root, origin=self.root)
        self._build = Build(suite=suite, settings=settings)

    def _with_loader(self, use):
        def run():
            os.chdir(tempfile.mkdtemp(dir=self.root.parent))
            return use(ScriptLoader(self._build, next(iter(self._build.suite.scripts.programs))))

        return in_a_fork(run)

    def benchmarks(self):
        found = self._with_loader(lambda loader: loader.describe())
        return [each for each in found if not each.derived_from]

    def cases(self):
        return cases_of(all_series(self.benchmarks()))

    def names(self):
        return [case.name.partition(".time_")[2] for case in self.cases()]

    def serve(self, cases, use):
        """Gives `use` each case's factory and the loader, as a timer would get them."""

        def run(loader):
            waiting, results = list(cases), []

            def answer():
                try:
                    make = loader.factory(waiting.pop(0), None)
                    results.append(loader.at_call(lambda: use(make, loader)))
                except Exception as error:
                    results.append(error)
                return waiting[0] if waiting else None

            loader.at_cases(waiting[0], answer)
            return results

        return self._with_loader(run)
