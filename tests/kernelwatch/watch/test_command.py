"""`kernelwatch gate --watch` from end to end, with real workers on a made-up GPU."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from tests.kernelwatch.warm import FakeScratch
from tests.scratch import Scratch

KERNEL = """
import os, subprocess, time
clock = 0.0
def kernel():
    global clock
    {fault}
    clock += {cost}
    return {answer}
"""
SUITE = """
import toy

class Kernel:
    timer = staticmethod(lambda: toy.clock)
    repeat, number, warmup_time, timeout = 1, 1, 0, 600

    def time_run(self):
        return toy.kernel()
"""
# It has a lock, and is timed like the CPU. Importing this is the fork server's start.
GPU = """
import os, pathlib
from kernelwatch.model.record import System
from kernelwatch.worker import loop
NOTES = pathlib.Path(__file__).parent
with (NOTES / "servers").open("a") as file:
    print(os.getpid(), file=file)
loop._Worker.system = lambda _: System("cpu", "Pretend GPU", f"watch-{NOTES.stat().st_ino}")
def describe(worker):
    print(os.environ["ASV_COMMIT"], file=(NOTES / "described").open("a"), flush=True)
    return worker._loader.describe()
loop._Worker.describe = describe
loop._Worker._is_on_gpu = lambda *_: False
loop._Worker._inspector = loop.Inspection(unknown="it is made up")
"""
PATIENCE = 120


def kernel(cost=4, answer=42.0, fault="pass"):
    return KERNEL.format(cost=cost, answer=answer, fault=fault)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_alive(pid):
    with contextlib.suppress(OSError):
        return Path("/proc", pid, "stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Session(Scratch):
    """Its report and its log lie in the working tree, where git does not ignore them."""

    def __init__(self, root):
        super().__init__(root, preload=["made_up_gpu"])
        self.hide_torch()
        self.write({"notes/made_up_gpu.py": GPU})
        self.commit("Base", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": kernel()})
        self.notes, self._seen = self.root / "notes", 0
        with (self.root / "out.txt").open("w") as log:
            arguments = ["-m", "kernelwatch", "gate", "main", "--watch", "--json", "now.json"]
            self.process = subprocess.Popen(
                [sys.executable, *arguments], cwd=root, env=self.environ, stdout=log, stderr=log
            )

    @property
    def output(self):
        return (self.root / "out.txt").read_text(encoding="utf-8")

    def report(self):
        assert self.process.poll() is None, self.output
        path = self.root / "now.json"
        return json.loads((path.exists() and path.read_text()) or '{"save": 0}')

    def verdict(self):
        until(lambda: (now := self.report())["save"] > self._seen and not now["measuring"])
        self._seen = (report := self.report())["save"]
        return report

    def save(self, text):
        """It renames, and keeps the date, on which a cache of bytecode relies."""
        path, draft = self.root / "src/toy/__init__.py", self.notes / "draft"
        draft.write_text(text)
        os.utime(draft, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
        draft.replace(path)

    def is_locked(self):
        with contextlib.suppress(Timeout):
            FileLock(f"/tmp/kernelwatch-watch-{self.notes.stat().st_ino}.lock", timeout=0).acquire()
            return False
        return True

    def hang(self):
        """Returns the processes of a kernel that hangs: its worker's, and a child's."""
        (pids := self.notes / "hung").unlink(missing_ok=True)
        child = "subprocess.Popen(['sleep', '600']).pid"
        note = f"print(os.getpid(), {child}, file=open('{pids}', 'a'), flush=True)"
        self.save(kernel(fault=f"{note}; time.sleep(600)"))
        return until(lambda: pids.exists() and pids.read_text().split())


@pytest.fixture
def session(tmp_path):
    session = Session(tmp_path)
    yield session
    session.process.kill()
    session.process.wait()


def verdicts(report):
    return report["exit_code"], *(case["verdict"] for case in report["cases"])


def test_each_save_is_judged_and_the_watch_outlasts_its_faults(session):
    assert "identical" in session.verdict()["summary"]
    session.save(kernel(cost=2))
    assert verdicts(session.verdict()) == (0, "faster")
    assert not session.is_locked()

    hung = session.hang()
    assert session.is_locked()
    assert [session.report()[key] for key in ("exit_code", "measuring")] == [2, True]
    session.save(kernel(cost=8))
    assert verdicts(report := session.verdict()) == (1, "slower")
    assert report["cases"][0]["after"] == 8
    until(lambda: not any(map(is_alive, hung)))

    session.save(kernel(cost=1, answer=41.0))
    assert verdicts(session.verdict()) == (1, "differs")
    session.save("def kernel(:")
    assert "SyntaxError" in json.dumps(report := session.verdict())
    assert report["exit_code"] == 1

    session.process.send_signal(signal.SIGINT)
    assert session.process.wait() == 130
    assert json.loads((session.root / "now.json").read_text()) == report
    (server,) = (session.notes / "servers").read_text().split()
    assert not is_alive(server)
    assert (session.notes / "described").read_text().split().count(report["base"]) == 1
    saves = [" ".join(each.split()) for each in session.output.split("\nSave ")[1:]]
    assert saves[1].index("So far: -50.0% (rough)") < saves[1].index("Passed")
    assert saves[2].endswith("Replaced by a new save") and "failed" not in saves[2]
    assert "slower +100.0% 4s 8s 2s (-50.0%, save 2)" in saves[3]
    assert "differs 4s 2s (-50.0%, save 2)" in saves[4]


@pytest.mark.slow
def test_edits_to_benchmarks_and_settings_count_and_a_commit_does_not_move_base(session):
    base = session.verdict()["base"]
    session.save(kernel(fault="os.abort()"))
    assert verdicts(session.verdict()) == (1, "failing")
    session.save(kernel(cost=8))
    assert verdicts(session.verdict()) == (1, "slower")
    session.git("commit", "--quiet", "--all", "--message", "Slower")

    session.write({"benchmarks/b.py": SUITE + "\ndef track_more():\n    return 1\n"})
    assert verdicts(report := session.verdict()) == (1, "slower", "same")
    assert report["base"] == base
    session.write({"asv.conf.json": "{"})
    assert "not valid JSON" in session.verdict()["summary"]
    session.configure(kernelwatch=session.conf["kernelwatch"] | {"gate_rounds": 3})
    assert verdicts(session.verdict()) == (1, "slower", "same")

    hung = session.hang()
    session.process.terminate()
    assert session.process.wait() == 130
    assert json.loads((session.root / "now.json").read_text())["exit_code"] == 130
    assert not session.is_locked()
    until(lambda: not any(map(is_alive, hung)))


@pytest.mark.parametrize(
    ("sides", "complaint"), [(["main", "main"], "leave HEAD out"), (["mian"], "unknown commit")]
)
def test_what_no_save_can_mend_ends_the_watch(tmp_path, sides, complaint):
    project = FakeScratch(tmp_path)
    project.commit("Base")
    assert complaint in project.gate(*sides, "--watch", expect=2)["summary"]
