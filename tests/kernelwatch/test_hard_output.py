"""Huge, hostile or unprintable text from benchmarks, and the files that it ends up in."""

import json
import os
import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.model.limits import MOST_NESTING, check_nesting
from kernelwatch.report.markdown import markdown
from kernelwatch.report.terminal import printable_lines
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import table_rows

HOSTILE = "\x1b[2Jgone\n::error::planted\n  ::warning::planted\r::notice::x ##[error]planted"
TIMED = """
import toy
clock = [0.0]

def time_it():
    clock[0] += toy.COST

time_it.timer, time_it.number, time_it.repeat = lambda: clock[0], 1, 2
time_it.warmup_time = 0
"""


def project_of(tmp_path, suite, *packages):
    project = WarmScratch(tmp_path)
    project.hide_torch()
    for package in packages or [""]:
        project.commit(HOSTILE, {"benchmarks/b.py": suite, "src/toy/__init__.py": package})
    return project


def is_plain(text):
    lines = text.split("\n")
    is_command = any(line.lstrip().startswith("::") or "##[" in line for line in lines)
    return all(line.isprintable() for line in lines) and not is_command


@given(st.text(st.sampled_from(":# [\n\r\t\x1b\x85\u202e\u2028é`a"), max_size=12))
def test_any_text_stays_text(text):
    assert is_plain(printable_lines(text))
    assert markdown(text).isprintable() and markdown(text, code=True).count("`") == 2


def test_escapes_and_workflow_commands_reach_no_log(tmp_path):
    suite = f"""
    import toy
    def track_it():
        print({HOSTILE!r})
        assert toy.COST < 3, {HOSTILE!r}
        return toy.COST
    track_it.unit = {HOSTILE!r}
    def track_skipped():
        from asv_runner.benchmarks.mark import SkipNotImplemented
        raise SkipNotImplemented({HOSTILE!r})
    """
    project = project_of(tmp_path, suite, "COST = 1", "COST = 2", "COST = 3")
    outputs = [
        project.run("kernelwatch", "catch-up", expect=1),
        project.asv("run", "--show-stderr", expect=2),
        project.asv("compare", "HEAD~2", "HEAD~1"),
        project.gate("HEAD~1", "HEAD", expect=1)["output"],
        project.run("kernelwatch", "changes"),
        project.run("kernelwatch", "export"),
    ]
    for output in outputs:
        assert "gone" in output and is_plain(output), output


def test_a_huge_message_and_huge_output_are_cut(tmp_path):
    suite = """
    def track_raises():
        raise ValueError("x" * 40_000_000)
    def track_prints():
        for _ in range(300):
            print("y" * 1_000_000)
        print("the last line")
        return 1
    """
    project = project_of(tmp_path, suite)
    with project.start("asv", "run", "--show-stderr", "-a", "rounds=1") as process:
        output = process.stdout.read()
    assert "more characters cut]" in output and "in track_raises" in output
    assert "earlier bytes cut]" in output and "the last line" in output and len(output) < 120_000
    assert sum(path.stat().st_size for path in project.results_dir.rglob("*.json*")) < 10_000


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("[list(range(100))] * 4", "100,000,000 cases; the limit is 100,000"),
        ("['x' * 20_000]", "a parameter's repr is over 10,000 characters"),
    ],
)
def test_a_suite_past_a_limit_is_refused(tmp_path, params, message):
    project = project_of(tmp_path, f"def track_it(*_): return 1\ntrack_it.params = {params}")
    gate = project.gate("HEAD", "HEAD", expect=2)["output"]
    for output in project.asv("run", expect=1), project.asv("check", expect=1), gate:
        assert "b.track_it" in output and message in output


def test_a_narrow_encoding_keeps_the_table_and_the_verdict(tmp_path):
    project = project_of(tmp_path, TIMED, "COST = 1e-6", "COST = 2e-6")
    for encoding in ("latin-1", "ascii"):

        def run(*arguments, encoding=encoding):
            command = [sys.executable, "-m", *arguments]
            environ = {**project.environ, "PYTHONIOENCODING": encoding}
            done = subprocess.run(command, cwd=project.root, env=environ, capture_output=True)
            return done.returncode, done.stdout.decode(encoding)

        assert run("asv", "run", "ALL")[0] == 0
        rows = table_rows(run("asv", "compare", "HEAD~1", "HEAD")[1])
        assert rows["b.time_it"][0] == "+" and rows["b.time_it"][2].endswith("us")
        assert "1us -> 2us" in run("kernelwatch", "changes")[1]
        code, output = run("kernelwatch", "gate", "HEAD~1", "HEAD")
        assert code == 1 and "2us" in output and "Failed" in output


def test_an_export_that_cannot_finish_leaves_the_earlier_file(tmp_path):
    project = project_of(tmp_path, "def track_it(n): return n\ntrack_it.params = list(range(30))")
    project.asv("run")
    project.write({"notes/out.csv": "earlier"})
    done = subprocess.run(
        [sys.executable, "-m", "kernelwatch", "export", "--output", "notes/out.csv"],
        cwd=project.root,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "cannot write notes/out.csv" in done.stderr
    assert (project.root / "notes/out.csv").read_text() == "earlier"
    assert not list(project.root.glob("notes/.*"))
    assert project.run("kernelwatch", "export", "--output", os.devnull) == ""


@pytest.mark.parametrize("bracket", ["[]", "{}"])
def test_the_limit_on_nesting_is_exact_and_blind_to_strings(bracket):
    def nested(depth, inside=0):
        for _ in range(depth):
            inside = [inside] if bracket == "[]" else {"key": inside}
        return json.dumps(inside).encode()

    check_nesting(nested(MOST_NESTING, inside='"' + "[" * 200 + "]" * 100))
    with pytest.raises(ValueError, match="nested more than 32 levels"):
        check_nesting(nested(MOST_NESTING + 1))
