"""What the client makes of the other side, through a plain `env` and with stand-in commands."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading

import pytest

from kernelwatch.cli import main
from kernelwatch.remote import link
from tests.kernelwatch.remote.far import ENDLESS, until

ECHO = """
import json, sys
print(json.dumps(sys.argv[1:]))
print("progress", file=sys.stderr)
sys.exit(1)
"""


def gate(project, via, *arguments):
    """Returns the exit code and the summary in the JSON file."""
    report = project.root / "out.json"
    code = main(["gate", "HEAD", "--json", str(report), "--via", via, *arguments])
    document = json.loads(report.read_text())
    assert document["exit_code"] == code
    return code, document["summary"]


def test_names_of_commits_and_paths_keep_their_meaning(project, far, capfd, monkeypatch):
    first = project.git("rev-parse", "HEAD")
    project.git("update-ref", "refs/remotes/origin/other", second := project.commit("Second"))
    far.install(ECHO)
    monkeypatch.chdir(project.root / "src")
    config = str(project.root / "asv.conf.json")
    arguments = ["--config", config, "--via", far.command, "-b", "a 'b' $c", "--", "@{1}", "other"]
    assert main(["explain", *arguments]) == 1
    out, err = capfd.readouterr()
    name, replaced, *rest = json.loads(out)
    assert (name, rest) == ("explain", arguments) and err.endswith("progress\n")
    expected = {"base": first, "head": second, "config": "../asv.conf.json"}
    assert json.loads(replaced.partition("=")[2]) == expected


@pytest.mark.parametrize(
    ("via", "message"),
    [
        ("", "it is empty"),
        ("ssh 'gpu1", "No closing quotation"),
        ("no-such-program", "No such file"),
        ("env PATH=/nowhere", "did not start kernelwatch 0."),
        ("echo", "did not start kernelwatch 0."),
    ],
)
def test_a_command_that_reaches_no_kernelwatch_gives_no_verdict(project, via, message):
    code, summary = gate(project, via)
    assert code == 2 and message in summary


@pytest.mark.parametrize(
    ("stand_in", "patch", "message"),
    [
        (ECHO, "messages.own_version = lambda: '9.0'", "has kernelwatch 9.0, and this is 0."),
        ("import os; os.kill(os.getpid(), 9)", "", "killed by signal 9"),
        (
            ECHO,
            "server._answer = lambda link: link.send(messages.Output('../x', b''))",
            "not asked",
        ),
        (ECHO, "server._answer = lambda _: messages.Exit(0, {'m': []})", "results for 'm'"),
        (ECHO, "print('@kernelwatch:AAAA')", "did not start"),
    ],
    ids=["version", "killed", "other file", "results", "garbled"],
)
def test_a_fault_of_the_other_side_gives_no_verdict(project, far, stand_in, patch, message):
    far.install(stand_in, patch)
    code, summary = gate(project, far.command)
    assert code == 2 and message in summary
    assert project.git("status", "--porcelain", "--ignored") == "?? out.json"
    assert not far.processes()


def test_bisect_stores_nothing_outside_the_results(project, far, capfd):
    far.install(ECHO, "server._answer = lambda _: messages.Exit(0, {'..': []})")
    assert main(["bisect", "HEAD", "HEAD", "-b", "cost", "--via", far.command]) == 2
    assert "results for '..', which were refused" in capfd.readouterr().err


def test_an_interrupt_brings_back_the_last_words_and_is_no_pass(project, far, capfd):
    far.install(ENDLESS)
    report = project.root / "out.json"

    def interrupt():
        until(lambda: report.exists() and report.read_text())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    threading.Thread(target=interrupt).start()
    assert main(["gate", "HEAD", "--json", str(report), "--via", far.command]) == 130
    assert capfd.readouterr().out == "last words\n" and not far.processes()


@pytest.mark.slow
def test_a_quiet_command_and_a_long_queue_are_no_lost_connection(project, far, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_SECONDS", 2)
    far.install("import time; time.sleep(2.5)", "link.SILENCE_SECONDS = 2")
    # This cat is a child of the server, and must be spared.
    queue = "bash -c 'sleep 2.5; exec \"$@\" > >(cat)' -"
    assert main(["doctor", "--via", f"{queue} {far.command}"]) == 0


def test_a_watch_in_a_terminal_sends_saves_until_the_client_is_killed(project, far):
    far.install("""
        import json, os, pathlib, sys, time
        report = pathlib.Path(json.loads(sys.argv[2].partition("=")[2])["json"])
        report.parent.mkdir()
        while not os.path.exists("new.py"):
            report.write_text("waiting")
            time.sleep(0.1)
        report.write_text(f"{os.isatty(1)} {os.isatty(2)} {os.path.exists('out.json')}")
        time.sleep(600)
    """)
    report, (ours, theirs) = project.root / "out.json", pty.openpty()
    command = "kernelwatch", "gate", "HEAD", "--watch", "--json", report, "--via", far.command
    with subprocess.Popen(
        [sys.executable, "-m", *command], stdout=subprocess.PIPE, stderr=theirs
    ) as client:
        try:
            until(lambda: report.exists() and report.read_text())
            project.write({"new.py": ""})
            until(lambda: report.read_text() not in ("", "waiting"))
        finally:
            client.kill()
    assert report.read_text() == "False True False"
    until(lambda: not far.processes())
    os.close(ours)
    os.close(theirs)


def test_the_same_code_serves_from_a_folder_of_source(project, far):
    patch = "import importlib.metadata; importlib.metadata.distributions = lambda **_: []"
    far.install(ECHO, f"{patch}; assert 'from source' in messages.own_version()")
    assert main(["doctor", "--via", far.command]) == 1
