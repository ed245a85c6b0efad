"""A scratch project on the pretend GPU, whose package says what each case launches."""

from collections import Counter
from pathlib import Path

from tests.kernelwatch.cubins import TRANSPOSE, compiled
from tests.kernelwatch.warm import WarmScratch

SUITE = """
import toy

class K:
    params = ["first", "second", "third"]
    bytes_moved = 1

    def setup(self, name):
        self.host_seconds = toy.HOST_SECONDS.get(name, 1e-5)

    def time_it(self, name):
        return [("fill", "plain", 1e-6), toy.KERNELS.get(name, ("flip", "plain", 1e-5))]

    def check(self, name):
        assert name not in toy.WRONG
"""
FIRST, SECOND, THIRD = (f"b.K.time_it('{name}')" for name in ("first", "second", "third"))


class SignedProject(WarmScratch):
    def __init__(self, root, **settings):
        super().__init__(root, **settings)
        notes = self.root / "notes"
        self.write({"notes/torch.py": Path(__file__).with_name("pretend_gpu.py").read_text()})
        (notes / "plain").write_bytes(compiled(TRANSPOSE))
        (notes / "conflicted").write_bytes(compiled(TRANSPOSE, "-DPAD=0"))
        self.environ["PYTHONPATH"] = str(notes)
        self.write({"benchmarks/b.py": SUITE, "src/toy/flip.cu": TRANSPOSE})
        self.change("Base")

    def change(self, message, kernels=None, host_seconds=None, wrong=()):
        package = f"# {message}\nKERNELS, HOST_SECONDS = {kernels or {}}, {host_seconds or {}}\n"
        return self.commit(message, {"src/toy/__init__.py": f"{package}WRONG = {wrong}\n"})

    def processes(self, what="timed"):
        """How many each case has had since the last call."""
        log = self.root / "notes" / "processes"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return Counter(line.split(" ", 1)[1] for line in lines if line.startswith(what))
