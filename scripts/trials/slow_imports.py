"""Times a gate on one case of Liger, with only the settings that `kernelwatch init` writes.

slow_imports.py LIGER [SOURCE ...]

LIGER is the folder `liger_kernel`. Each SOURCE is the src folder of a kernelwatch to try, and by
default this one. The interpreter needs transformers and peft, which Liger imports if it finds them.
"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ON_A_GPU = """
import torch

class Norm:
    def setup(self):
        from liger_kernel import COST
        from liger_kernel.transformers import LigerRMSNorm

        self.norm, self.calls = LigerRMSNorm(4096).cuda(), COST // 100
        self.x = torch.randn(1024, 4096, device="cuda")

    def time_forward(self):
        return [self.norm(self.x) for _ in range(self.calls)]
"""
ON_A_CPU = """
import torch

class Norm:
    def setup(self):
        from liger_kernel.transformers import LigerRMSNorm

        torch.set_num_threads(1)
        self.weight, self.x = LigerRMSNorm(1024).weight.detach(), torch.randn(64, 1024)

    def track_cost(self):
        # Liger's kernels need a GPU. A steady number gives every gate the same rounds.
        from liger_kernel import COST

        return COST
"""


def trial(liger: Path, source: Path, folder: Path) -> None:
    def run(*command: str) -> subprocess.CompletedProcess[str]:
        environ = os.environ | {"PYTHONPATH": str(source)}
        return subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True)

    def commit(cost: int) -> None:
        (folder / "src/liger_kernel/__init__.py").write_text(f"COST = {cost}\n")
        run("git", "add", "--all")
        run("git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com", "commit", "-m.")

    shutil.copytree(liger, folder / "src/liger_kernel")
    run("git", "init", "--initial-branch=main")
    run(sys.executable, "-m", "kernelwatch", "init", "--package", "liger_kernel").check_returncode()
    (folder / "benchmarks/starter.py").write_text(
        ON_A_GPU if shutil.which("nvidia-smi") else ON_A_CPU
    )
    commit(100)
    commit(200)
    # The first also warms the compile caches.
    for command in ("asv run HEAD^!", "kernelwatch gate HEAD~1 HEAD"):
        started, before = time.monotonic(), _cpu_seconds()
        done = run(sys.executable, "-m", *command.split())
        spent = f"{time.monotonic() - started:.0f} s, {_cpu_seconds() - before:.0f} CPU s"
        print(done.stderr + done.stdout)
        print(f"{source}: {command}: exit {done.returncode} after {spent}", flush=True)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for each in sys.argv[2:] or [Path(__file__).parents[2] / "src"]:
        with tempfile.TemporaryDirectory() as scratch:
            trial(Path(sys.argv[1]), Path(each).absolute(), Path(scratch))
