import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.scratch import Scratch

PROJECT = Path(__file__).parents[2]
PRELOAD = ["torch", "torch._dynamo", "torch.distributed.tensor.parallel"]
ONE_SAMPLE = ["number=1", "repeat=1", "warmup_time=0"]


@pytest.fixture(scope="session")
def cpu_run(tmp_path_factory):
    """One `asv run` of our benchmarks without a GPU, for the tests of the xdist group "asv run"."""
    root = tmp_path_factory.mktemp("suite")
    project = Scratch(root, rounds=1, packages=["llm_kernels"], preload=PRELOAD)
    for folder in ("benchmarks", "src/llm_kernels"):
        shutil.copytree(PROJECT / folder, root / folder, dirs_exist_ok=True)
    # asv's --attribute cannot set this one.
    with (root / "benchmarks/parallel/training.py").open("a") as training:
        training.write("steps = 1\n")
    commit = project.commit("Kernels")
    attributes = [f"--attribute={each}" for each in ONE_SAMPLE]
    # The interpreter could run the Triton backend, which must not be timed even so.
    selection = "--bench", r"^(fp8|parallel|rmsnorm)\."
    output = project.asv("run", *selection, *attributes, TRITON_INTERPRET="1")
    values, evidence = project.values(commit), project.evidence(commit)

    def of(workload):
        records = {key: r for key, r in evidence.items() if key[0].startswith(f"{workload}.")}
        return SimpleNamespace(
            values={key: v for key, v in values.items() if key[0].startswith(f"{workload}.")},
            evidence=records,
            printed_skips={r.reason for r in records.values() if r.reason and r.reason in output},
        )

    return of
