"""Times the rules' choice beside the tuner's best, on ten shapes that no table lists."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import torch
from tabulate import tabulate

from llm_kernels.fp8 import _dispatch
from llm_kernels.fp8._problems import Gpu, Shape
from llm_kernels.fp8._tables import Key
from llm_kernels.fp8._tuner import run
from llm_kernels.fp8._tuner.journal import Journal
from llm_kernels.fp8._tuner.stopwatch import Stopwatch

# The rules were not fitted to any of these.
SHAPES = [
    Shape(8, 5120, 27648),
    Shape(16, 24576, 1536),
    Shape(32, 3072, 9216),
    Shape(64, 14336, 5120),
    Shape(128, 1536, 7168),
    Shape(128, 18432, 3072),
    Shape(256, 3584, 3584),
    Shape(512, 8192, 2048),
    Shape(1024, 6144, 4096),
    Shape(8192, 5120, 5120),
]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU")
    device = torch.device("cuda", torch.cuda.current_device())
    gpu, backend = Gpu.of(device), _dispatch.gemm_backend(None, device)
    keys = [Key(backend, True, shape) for shape in SHAPES]
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder, "journal.jsonl"), gpu)
        results = run.measure(keys, device, Stopwatch(), journal, len(os.sched_getaffinity(0)))

    rows = []
    for key in keys:
        result = results[key]
        choice = _dispatch.choose(key.shape, key.fast_accum, backend, gpu)
        assert choice.source == "rule", f"the table now lists {key}: pick another shape"
        ruled, best = result.finalists[choice.config], min(result.finalists.values())
        rows.append([str(key.shape), ruled * 1e6, best * 1e6, best / ruled])
    headers = ["MxNxK", "rules", "tuner", "tuner / rules"]
    print(f"{gpu.name}, microseconds\n\n{tabulate(rows, headers, 'github', floatfmt='.2f')}")
    shares = [row[-1] for row in rows]
    print(f"\nGeometric mean {geometric_mean(shares):.1%}, lowest {min(shares):.1%}")


if __name__ == "__main__":
    main()
