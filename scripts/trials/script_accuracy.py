"""Sets the times of a `perf_report` script on a GPU beside CUPTI's kernel durations.

The script is tracked as it is. It must have one plot, with one x name, that it runs at import.
"""

import argparse
import ast
import contextlib
import runpy
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from scratch_project import Project
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1] / "figures"))

SHORTEST_SECONDS = 8e-6


class _Closure(BaseException):
    pass


def _give_up_closure(closure: Callable[[], Any], *_: Any, **__: Any) -> None:
    raise _Closure(closure)


def yardstick(script: Path) -> Callable[[Any, Any], float]:
    """Times an x value and a line, sharing no code with the tracker's reading of scripts."""
    import cupti_durations
    import torch
    import triton.testing

    with mock.patch.object(triton.testing.Mark, "run", autospec=True) as run:
        runpy.run_path(str(script), run_name="__main__")
    (mark,) = run.call_args.args
    plot = mark.benchmarks

    def make(x: Any, line: Any) -> SimpleNamespace:
        before = torch.cuda.memory_allocated()
        try:
            with mock.patch.object(triton.testing, "do_bench", _give_up_closure):
                mark.fn(**{plot.x_names[0]: x, plot.line_arg: line}, **plot.args)
        except _Closure as given:
            torch.cuda.synchronize()
            inputs = torch.cuda.memory_allocated() - before
            return SimpleNamespace(closure=given.args[0], bytes_moved=max(inputs, 1))
        sys.exit("the function does not call triton.testing.do_bench")

    def call(instance: SimpleNamespace) -> None:
        instance.output = instance.closure()

    return lambda *case: cupti_durations.kernel_seconds(partial(make, *case), call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("--bench", default="", help="the cases to run")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        name = f"tutorials/{args.script.name}"
        project = Project(Path(scratch), sys.executable, scripts=[name], rounds=args.rounds)
        project.commit({name: args.script.read_text()})
        records = project.measured(args.bench)
        with contextlib.chdir(scratch):
            cupti_seconds = yardstick(Path(name).absolute())
            rows = []
            for record in records:
                if (reported := statistics.median(record.values["value"])) >= SHORTEST_SECONDS:
                    true = cupti_seconds(*map(ast.literal_eval, record.params))
                    figures = 1e6 * reported, 1e6 * true, 100 * (reported / true - 1)
                    rows.append([*record.params, record.method, record.cache, *figures])
    headers = ["x", "line", "timer", "cache", "reported us", "CUPTI us", "difference %"]
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
