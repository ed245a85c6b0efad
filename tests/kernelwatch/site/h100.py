"""What is true of the results from an H100, and those results as asv itself reads them."""

import itertools
import json
import tarfile
from pathlib import Path

from asv.results import iter_results

TOKENS, GEMM = "rmsnorm.Tokens.time_forward", "fp8.PreciseGemm.time_gemm"
BEFORE_TRITON, TRITON_SLOWER = "8fccf622", "97925ba8"
BEFORE_CUDA, CUDA_SLOWER = "b5d106bc", "92df552e"
BEFORE_WRONG, WRONG, REVERT = "84dbed79", "34829529", "37baad15"
WHOLE_SUITE = "537b5500"
ORDER = [
    *("ad508a80", "30e03f5f", BEFORE_TRITON, TRITON_SLOWER, "76d64b6c", "e431f39f"),
    *(BEFORE_CUDA, CUDA_SLOWER, BEFORE_WRONG, WRONG, REVERT, WHOLE_SUITE),
]
WRONG_AT = ORDER.index(WRONG)


def unpack(root):
    """Without the repository the dates give the order, and these commits share a second."""
    with tarfile.open(Path(__file__).parents[2] / "released" / "h100.tar.xz") as archive:
        archive.extractall(root, filter="data")
    for position, commit in enumerate(ORDER):
        (path,) = root.glob(f"results/*/{commit}-*.json")
        result = json.loads(path.read_text())
        path.write_text(json.dumps({**result, "date": result["date"] + 60_000 * position}))


def commits(root):
    """Oldest first."""
    results = sorted(iter_results(str(root / "results")), key=lambda result: result.date)
    return [result.commit_hash for result in results]


def stored(root, commit, benchmark):
    """By the parameters, without their quotes."""
    (result,) = (r for r in iter_results(str(root / "results")) if r.commit_hash[:8] == commit)
    params = result.get_result_params(benchmark)
    values = result.get_result_value(benchmark, params)
    cases = (tuple(each.strip("'") for each in case) for case in itertools.product(*params))
    return dict(zip(cases, values, strict=True))


def evidence(root, commit, benchmark, *params):
    (path,) = root.glob(f"results/*/{commit}-*.evidence.jsonl")
    lines = map(json.loads, path.read_text().splitlines())
    return next(e for e in lines if (e["benchmark"], *e["params"]) == (benchmark, *params))
