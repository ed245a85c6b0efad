"""`kernelwatch gate` on real commits."""

import pytest

from tests.kernelwatch.warm import FakeScratch

# As in the history tests, the benchmark's timer reads the kernel's cost, with 0.2% of noise.
KERNEL = """
import random
clock = 0.0
def kernel(size):
    global clock
    clock += size * COST * random.gauss(1, 0.002)
    return ANSWER
COST, ANSWER, ERROR = 1e-3, 42, 0.5
"""
SUITE = """
import toy

class Kernel:
    params = [["ours", "theirs"], [1, 2, 3]]
    param_names = ["provider", "size"]
    peers = ("theirs",)
    timer = staticmethod(lambda: toy.clock)
    threshold = 0.01
    repeat, number, warmup_time = 3, 1, 0

    def setup(self, provider, size):
        self.bytes_moved = size

    def time_run(self, provider, size):
        self.answer = toy.kernel(size) if provider == "ours" else 42
        toy.clock += (provider == "theirs") * 1e-3

    def check(self):
        assert self.answer == 42, "<b>not</b> `42` | @everyone"

def track_error():
    return toy.ERROR

def track_extra():
    return toy.extra()
"""


@pytest.fixture
def project(tmp_path):
    project = FakeScratch(tmp_path)
    project.hide_torch()
    project.commit("Base", {"benchmarks/b.py": SUITE, "src/toy/__init__.py": KERNEL})
    return project


def change(project, code, message="Change"):
    return project.commit(message, {"src/toy/__init__.py": KERNEL + code})


def verdicts(report):
    return {(case["benchmark"], *case["params"]): case["verdict"] for case in report["cases"]}


def test_identical_code_passes_with_a_few_peers_as_controls(project):
    project.commit("Nothing")
    report = project.gate("HEAD~1", "HEAD", "--always")
    own = [case for case in report["cases"] if not case["peer"] and case["ratio"]]
    assert [case["verdict"] for case in own] == ["same"] * 4
    assert all(case["interval"][0] <= case["ratio"] <= case["interval"][1] for case in own)
    assert sum(case["peer"] for case in report["cases"]) == 3
    assert report["findings"] == [] and "Round 3" in report["output"]
    assert not project.results_dir.exists()


def test_a_slowdown_is_one_finding_and_can_be_accepted(project):
    change(project, "COST *= 1.02")
    report = project.gate("HEAD~1", "HEAD", "--markdown", "notes/comment.md", expect=1)
    (finding,) = report["findings"]
    assert (finding["verdict"], len(finding["cases"])) == ("slower", 3)
    assert finding["causes"] == ["nothing in the evidence differs"]
    assert report["cases"][0]["ratio"] == pytest.approx(1.02, abs=0.005)
    # Three rounds to suspect it, and at least four fresh ones to confirm it.
    assert len(report["cases"][0]["evidence"]["after"]["values"]["value"]) >= 7
    assert (project.root / "notes" / "comment.md").read_text().startswith("### kernelwatch: Failed")

    project.gate("HEAD~1", "HEAD", "--accept", r"'ours', [12]\)", expect=1)
    project.commit("Explain it\n\nKernelwatch-Accept: Kernel.time_run")
    assert "slower (accepted)" in project.gate("HEAD~2", "HEAD")["output"]
    assert project.gate("HEAD", "HEAD~2")["findings"][0]["verdict"] == "faster"


def test_wrong_output_fails_and_cannot_be_accepted(project):
    change(project, "ANSWER = 41")
    arguments = "HEAD~1", "HEAD", "--accept", ".", "--markdown", "notes/comment.md"
    (finding,) = project.gate(*arguments, expect=1)["findings"]
    assert finding["verdict"] == "failing" and "wrong output" in finding["causes"][0]
    comment = (project.root / "notes" / "comment.md").read_text()
    assert "`wrong output: AssertionError: <b>not</b> '42' | @everyone`" in comment


@pytest.mark.parametrize(
    ("code", "key", "verdict"),
    [
        ("ERROR = float('nan')", ("b.track_error",), "missing"),
        ("ERROR = 0.6", ("b.track_error",), "slower"),
        ("del kernel", ("b.Kernel.time_run", "'ours'", "1"), "missing"),
        ("def syntax error", ("b.track_error",), "failing"),
        ("extra = lambda: 1 / 0", ("b.track_extra",), "failing"),
    ],
)
def test_what_counts_as_a_regression(project, code, key, verdict):
    change(project, code)
    assert verdicts(project.gate("HEAD~1", "HEAD", expect=1))[key] == verdict


def test_real_workers_that_crash_fail_the_gate(project):
    project.host = None
    change(project, "kernel = lambda size: __import__('os').abort()")
    report = project.gate("HEAD~1", "HEAD", "--bench", r"'ours', 1", expect=1)
    assert report["findings"][0]["causes"] == ["crashed: killed by SIGABRT"]


def test_new_and_already_broken_cases_are_reported_and_pass(project):
    change(project, "ANSWER = 41")
    change(project, "ANSWER = 41\nextra = lambda: 1")
    report = project.gate("HEAD~1", "HEAD")
    assert {finding["verdict"] for finding in report["findings"]} == {"broken", "new"}


def test_a_deleted_benchmark_is_missing_until_accepted(project):
    project.commit("Delete", {"benchmarks/b.py": SUITE.replace("[1, 2, 3]", "[1, 2]")})
    report = project.gate("HEAD~1", "HEAD", expect=1)
    assert verdicts(report)["b.Kernel.time_run", "'ours'", "3"] == "missing"
    assert report["findings"][0]["causes"] == ["removed from the benchmarks"]
    project.gate("HEAD~1", "HEAD", "--accept", "time_run")
    assert project.git("status", "--porcelain") == ""


def test_noise_that_could_hide_a_slowdown_is_no_pass(project):
    project.configure(kernelwatch={"gate_rounds": 3})
    # Processes alternate between half and twice the cost.
    counter = "import os\nlog = open(os.environ['ASV_CONF_DIR'] + '/notes/count', 'a')\n"
    change(project, counter + "COST *= 2 if log.tell() % 2 else 0.5\nlog.write('x'); log.close()")
    assert "may hide a real slowdown" in project.gate("HEAD~1", "HEAD", expect=2)["summary"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD", "nowhere"], "unknown commit 'nowhere'"),
        (["HEAD", "HEAD", "--bench", "("], "not a regular expression"),
        (["HEAD", "HEAD", "--bench", "no_such_benchmark"], "nothing was measured"),
        (["HEAD", "HEAD", "--bench", "theirs"], "nothing was measured"),
        (["HEAD", "HEAD", "--bench", "track_extra", "--always"], "measured (not in this commit"),
    ],
)
def test_no_verdict_says_why(project, arguments, message):
    report = project.gate(*arguments, expect=2)
    assert message in report["summary"] and message in report["output"]
    assert report["exit_code"] == 2 and "Traceback" not in report["output"]
