"""Searches fp8_gemm's configurations on the current GPU, and writes the best to its table."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from llm_kernels._nvrtc import cache_folder
from llm_kernels.fp8 import _dispatch, _tables
from llm_kernels.fp8._arguments import check_sizes
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tuner import run
from llm_kernels.fp8._tuner.journal import Journal
from llm_kernels.fp8._tuner.stopwatch import Stopwatch

__all__: list[str] = []

_LLAMA_70B = (1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584)
_LLAMA_405B = (13312, 6656), (13312, 16384), (16384, 6656), (16384, 16384)
_LLAMA = [
    *(Shape(m, n, k) for n, k in _LLAMA_70B + _LLAMA_405B for m in (8, 16, 32, 64, 128, 2048)),
    Shape(16384, 8192, 3584),
]
_MODES = {"fast": [True], "precise": [False], "both": [True, False]}


class _Failed(Exception):
    pass


def _shape(text: str) -> Shape:
    try:
        shape = Shape.parse(text)
        check_sizes(M=shape.m, N=shape.n, K=shape.k)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return shape


def _jobs(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m llm_kernels.fp8.tune", description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", type=_shape, metavar="MxNxK", help="default: Llama 70B and 405B")
    add("--backend", choices=["cuda", "triton"], help="default: the one that fp8_gemm takes here")
    add("--accumulation", choices=list(_MODES), default="both", help="default: both")
    add("--table", type=Path, metavar="FILE", help="update this file instead of the package's")
    add("--journal", type=Path, metavar="FILE", help="keep every timing here, and resume from it")
    add(
        "--jobs", type=_jobs, metavar="N", help="compilations at once; default: the cores, up to 16"
    )
    return parser


def _gpu() -> tuple[torch.device, Stopwatch]:
    if not torch.cuda.is_available():
        raise _Failed("tuning needs a CUDA GPU, and torch finds none")
    return torch.device("cuda", torch.cuda.current_device()), Stopwatch()


def _tune(options: argparse.Namespace) -> None:
    device, timer = _gpu()
    gpu, backend = Gpu.of(device), _dispatch.gemm_backend(options.backend, device)
    if backend == "torch":
        raise _Failed("tuning needs cuda-bindings or Triton, and neither can run here")
    table = options.table or _tables.path_for(gpu.name)
    scratch = cache_folder() / _tables.path_for(gpu.name).name
    scratch.parent.mkdir(parents=True, exist_ok=True)
    journal = Journal(options.journal or scratch.with_suffix(".jsonl"), gpu)
    # Whatever would stop the results from being saved does so before the search.
    _tables.read(table)
    for folder in (table.parent, journal.path.parent):
        if not os.access(folder, os.W_OK):
            raise _Failed(f"cannot write to the folder {folder}")

    modes, shapes = _MODES[options.accumulation], options.shapes or _LLAMA
    keys = list(dict.fromkeys(_tables.Key.of(backend, fast, s) for fast in modes for s in shapes))
    jobs = options.jobs or min(len(os.sched_getaffinity(0)), 16)
    results = run.measure(keys, device, timer, journal, jobs)
    if results:
        run.update_table(table, results, scratch.with_suffix(".lock"))
    if failed := [str(key) for key in keys if key not in results]:
        raise _Failed(f"every configuration was rejected for {', '.join(failed)}")
    if options.journal is None:
        journal.path.unlink(missing_ok=True)


def _main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        _tune(options)
    except (_Failed, OSError, ValueError, torch.OutOfMemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(_main())
