"""The real commands, and connections that end badly, through a real sshd."""

import json
import os
import shlex
import signal
import threading

import pytest

from kernelwatch.cli import main
from kernelwatch.remote import link
from kernelwatch.store.rechecks import read_rechecks
from tests.kernelwatch.remote.far import ENDLESS, until
from tests.kernelwatch.signed_project import SignedProject

SOURCE = "src/toy/__init__.py"


def test_the_gate_judges_uncommitted_edits_through_a_terminal(project, far, ssh, capfd):
    # This machine has both paths, but they must lead into each side's own files.
    (project.root / "src/toy/cost.py").symlink_to(project.root / "cost.py")
    project.commit("Link", {SOURCE: "from toy.cost import COST", "cost.py": "COST = 10"})
    project.write({"cost.py": "COST = 20"})
    project.configure(repo=str(project.root), env_dir=str(project.root / "env"))
    reports = "--json", "out.json", "--markdown", "notes/out.md"
    assert main(["gate", "main", *reports, "--via", ssh.replace("ssh", "ssh -tt", 1)]) == 1
    out, err = capfd.readouterr()
    assert out.startswith("Failed: 1 regression") and "\r" not in out
    assert "Welcome" in err and "Round" in err
    assert json.loads((project.root / "out.json").read_text())["exit_code"] == 1
    assert "track\\_cost" in (project.root / "notes/out.md").read_text()
    assert not (project.root / "env").exists() and not far.processes()


@pytest.mark.slow
def test_bisect_brings_its_verdicts_back_once(project, far, ssh, capfd):
    costs = 10, 20, 20
    before, culprit, _ = (project.commit("Edit", {SOURCE: f"COST = {n}"}) for n in costs)
    for calls in (1, 2):
        assert main(["bisect", "HEAD~3", "main", "-b", "cost", "--via", ssh]) == 0
        out = capfd.readouterr().out
        assert out.endswith(f"\n{culprit}\n") and f"--via {shlex.quote(ssh)} --bench" in out
        (folder,) = project.results_dir.iterdir()
        assert [(r.before, r.after) for r in read_rechecks(folder)] == [(before, culprit)] * calls


@pytest.mark.slow
def test_explain_on_a_gpu_that_only_the_other_side_has(ssh, tmp_path):
    project = SignedProject(tmp_path / "project")
    project.change("Slower", {"second": ("flip", "conflicted", 1.3e-5)})
    via = f"{ssh} PYTHONPATH={project.environ.pop('PYTHONPATH')}"
    project.run("kernelwatch", "explain", "HEAD~", "-b", "second", "--html=e.html", "--via", via)
    assert "flip" in (project.root / "e.html").read_text()


@pytest.mark.slow
def test_the_doctor_examines_the_other_side(project, ssh, capfd):
    assert main(["doctor", "--strict", "--via", ssh]) == 1
    assert "1 case in the suite" in capfd.readouterr().out


@pytest.mark.slow
def test_a_watch_follows_saves_while_another_call_comes_and_goes(project, far, ssh):
    report = project.root / "out.json"

    def verdict(code):
        document = json.loads((report.exists() and report.read_text()) or "{}")
        return document.get("exit_code") == code and document

    arguments = "gate", "HEAD", "--watch", "--json", "out.json", "--via", ssh
    with project.start("kernelwatch", *arguments) as client:
        try:
            assert until(lambda: verdict(0))["save"] == 1
            far.install("print(open('src/toy/__init__.py').read())")
            assert main(["doctor", "--via", ssh]) == 0
            project.write({SOURCE: "from toy.new import COST", "src/toy/new.py": "COST = 20"})
            until(lambda: verdict(1))
        finally:
            client.terminate()
        assert "Failed: 1 regression" in client.communicate()[0]
    assert client.returncode == 130 and verdict(1)
    assert not far.processes() and far.copies() == ["0", "1"]


@pytest.mark.parametrize(
    "fault",
    [
        "silence",
        *(pytest.param(f"{who} dies", marks=pytest.mark.slow) for who in ("ssh", "server")),
    ],
)
def test_a_lost_connection_leaves_nothing_and_is_no_pass(
    project, far, ssh, fault, monkeypatch, tmp_path
):
    if fault == "silence":
        monkeypatch.setattr(link, "SILENCE_SECONDS", 3)
    far.install(ENDLESS, f"link.SILENCE_SECONDS = {link.SILENCE_SECONDS}")
    report, note = project.root / "out.json", tmp_path / "pid"

    def break_it():
        until(lambda: report.exists() and report.read_text())
        client = int(note.read_text())
        (server,) = (n for n, line in far.processes().items() if line.endswith("\0--serve\0"))
        if fault == "silence":
            os.kill(client, signal.SIGSTOP)
            until(lambda: not far.processes())
            os.kill(client, signal.SIGKILL)
        else:
            os.kill(
                *((client, signal.SIGKILL) if fault == "ssh dies" else (server, signal.SIGTERM))
            )

    (thread := threading.Thread(target=break_it)).start()
    via = f"sh -c 'echo $$ > {note}; exec \"$@\"' - {ssh}"
    assert main(["gate", "HEAD", "--json", str(report), "--via", via]) == 2
    thread.join()
    assert json.loads(report.read_text())["summary"].startswith("No verdict: lost the connection")
    until(lambda: not far.processes())
    far.install("pass")
    assert main(["doctor", "--via", far.command]) == 0 and far.copies() == ["0"]


@pytest.mark.slow
def test_a_killed_client_leaves_nothing(project, far, ssh):
    far.install(ENDLESS)
    report, via = project.root / "out.json", ssh.replace("ssh", "ssh -tt", 1)
    with project.start("kernelwatch", "gate", "HEAD", "--json", report, "--via", via) as client:
        until(lambda: report.exists() and report.read_text())
        assert far.processes()
        client.kill()
    until(lambda: not far.processes())
