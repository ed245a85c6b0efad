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
from kernelwatch.report.terminal import markdown, printable_lines
from tests.kernelwatch.recorded import Recorded
from tests.kernelwatch.warm import WarmScratch
from tests.scratch import table_rows

HOSTILE = "\x1b[2Jgone\n::error::planted\n  ::warning::planted\r::notice::x ##[error]planted"
TOO_MANY = "[list(range(100))] * 4"
TIMED = """
import toy
clock = [0.0]

def time_it():
    clock[0] += toy.COST * 1e-6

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


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """What each command prints about a hostile suite, most of them in a narrow encoding."""
    suite = f"""
def track_it():
    print({HOSTILE!r})
    assert toy.COST < 3, {HOSTILE!r}
    return toy.COST
track_it.unit = {HOSTILE!r}
def track_skipped():
    from asv_runner.benchmarks.mark import SkipNotImplemented
    raise SkipNotImplemented({HOSTILE!r})
"""
    packages = "COST = 1", "COST = 2", "COST = 3"
    project = project_of(tmp_path_factory.mktemp("hostile"), TIMED + suite, *packages)
    in_ascii, in_latin = ({"PYTHONIOENCODING": name} for name in ("ascii", "latin-1"))
    return {
        "catch-up": project.run("kernelwatch", "catch-up", expect=1),
        "run": project.asv("run", "--show-stderr", expect=2, **in_ascii),
        "compare": project.asv("compare", "HEAD~2", "HEAD~1", **in_ascii),
        "gate": project.gate("HEAD~1", "HEAD", expect=1, **in_ascii)["output"],
        "changes": project.run("kernelwatch", "changes", **in_latin),
        "export": project.run("kernelwatch", "export"),
    }


@pytest.mark.xdist_group("hostile_logs")
def test_escapes_and_workflow_commands_reach_no_log(logs):
    for output in logs.values():
        assert "gone" in output and is_plain(output), output


@pytest.mark.xdist_group("hostile_logs")
def test_a_narrow_encoding_keeps_the_table_and_the_verdict(logs):
    assert all(logs[command].isascii() for command in ("run", "compare", "gate"))
    mark, _, after, _ = table_rows(logs["compare"])["b.time_it"]
    assert mark == "+" and after.endswith("us")
    assert "1us -> 2us" in logs["changes"]
    assert "2us" in logs["gate"] and "Failed" in logs["gate"]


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
    output = project.asv("run", "--show-stderr", "-a", "rounds=1", expect=2)
    assert "more characters cut]" in output and "in track_raises" in output
    assert "earlier bytes cut]" in output and "the last line" in output and len(output) < 120_000
    assert sum(path.stat().st_size for path in project.results_dir.rglob("*.json*")) < 10_000


@pytest.mark.parametrize(
    ("params", "command", "message"),
    [
        (TOO_MANY, "asv run", "100,000,000 cases; the limit is 100,000"),
        (TOO_MANY, "kernelwatch gate HEAD HEAD", "100,000,000 cases; the limit is 100,000"),
        ("['x' * 20_000]", "asv check", "a parameter's repr is over 10,000 characters"),
    ],
)
def test_a_suite_past_a_limit_is_refused(tmp_path, params, command, message):
    project = project_of(tmp_path, f"def track_it(*_): return 1\ntrack_it.params = {params}")
    output = project.run(*command.split(), expect=1 if command.startswith("asv") else 2)
    assert "b.track_it" in output and message in output


def test_an_export_that_cannot_finish_leaves_the_earlier_file(tmp_path):
    project = Recorded(tmp_path)
    project.add_many([1] * 4)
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
