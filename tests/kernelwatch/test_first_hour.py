"""Follows docs/first-hour.md as a reader would, by running the page's own shell blocks.

The walk would import torch seven times, so it gets a stand-in, and the page's code meets torch in
a test of its own.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

PAGE = Path(__file__).parents[2] / "docs" / "first-hour.md"
CASE = "softmax.Softmax.time_forward(1024)"
GATE = "kernelwatch gate main HEAD"
SHORT_CUTS = {
    "import torch\n": "import small_torch as torch\n",
    "    params = [1024]\n": "    params = [1024]\n    number, repeat, warmup_time = 1, 4, 0\n",
}
SMALL_TORCH = """
from types import SimpleNamespace

class Tensor(list):
    def softmax(self, axis=-1):
        return Tensor(self)

    double = float = softmax

def randn(rows, columns):
    return Tensor([Tensor([0.0] * columns)] * rows)

stack, set_num_threads, testing = Tensor, int, SimpleNamespace(assert_close=list.__eq__)
"""


def shell_blocks():
    """All but the installation, which needs a package index, and the server, which never ends."""
    blocks = re.findall(r"^```sh\n(.*?)\n```$", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    install, *others, preview = blocks
    assert install.endswith("pip install /path/to/kernelwatch torch")
    assert preview == "asv preview"
    return others


def reader_environment(libraries):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TRITON_INTERPRET", "KERNELWATCH_", "GIT_"))
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(libraries),
        "CUDA_VISIBLE_DEVICES": "",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_AUTHOR_NAME": "Reader",
        "GIT_AUTHOR_EMAIL": "reader@example.com",
        "GIT_COMMITTER_NAME": "Reader",
        "GIT_COMMITTER_EMAIL": "reader@example.com",
    }


def run_block(block, folder, folder_note):
    """Stops at the block's first error. Also returns the folder in which the block ended."""
    for slow, quick in SHORT_CUTS.items():
        block = block.replace(slow, quick)
    done = subprocess.run(
        ["bash", "-ec", f"trap 'pwd > \"$1\"' EXIT\n{block}", "bash", folder_note],
        cwd=folder,
        env=reader_environment(folder_note.parent),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    return done, Path(folder_note.read_text().removesuffix("\n"))


def test_the_walk_catches_the_slowdown_then_accepts_and_publishes_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None")
    (tmp_path / "small_torch.py").write_text(SMALL_TORCH)
    folder, printed = tmp_path, {}
    for block in shell_blocks():
        done, folder = run_block(block, folder, tmp_path / "folder.txt")
        # The gate stands alone in its first block. In its second, an acceptance comes before it.
        expected = 1 if block == GATE else 0
        assert done.returncode == expected, f"{block}\n{done.stdout}\n{done.stderr}"
        printed[block] = done.stdout

    assert re.search(rf"^\| \+ .*{re.escape(CASE)}", printed["asv compare main HEAD"], re.M)
    rejected, accepted = (output for block, output in printed.items() if block.endswith(GATE))
    assert f"{CASE}: slower" in rejected
    assert "accepted" not in rejected
    assert f"{CASE}: slower (accepted)" in accepted
    assert (folder / ".asv" / "html" / "index.html").is_file()


def test_both_versions_pass_the_benchmarks_check_with_torch(monkeypatch):
    fast, benchmark, slow = re.findall(
        r"<<'EOF'\n(.*?)^EOF$", "\n".join(shell_blocks()), re.M | re.S
    )
    for source in (fast, slow):
        monkeypatch.setitem(sys.modules, "mykernels", package := ModuleType("mykernels"))
        exec(source, vars(package))
        exec(benchmark, suite := {})
        case = suite["Softmax"]()
        case.setup(*case.params)
        case.time_forward(*case.params)
        case.check()
        assert case.y.shape == (1024, 64)
