import getpass
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.kernelwatch.remote.far import Far, until
from tests.scratch import Scratch


@pytest.fixture
def far(tmp_path):
    return Far(tmp_path / "far")


@pytest.fixture
def project(tmp_path, monkeypatch):
    scratch = Scratch(tmp_path / "my project", preload=[], gate_rounds=4)
    suite = "import toy\ndef track_cost():\n    return toy.COST"
    scratch.commit("Start", {"benchmarks/b.py": suite, "src/toy/__init__.py": "COST = 10"})
    monkeypatch.chdir(scratch.root)
    return scratch


@pytest.fixture
def ssh(tmp_path, far):
    """The command that reaches an sshd on loopback, whose login prints a word."""
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    if sshd is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs sshd")
    if os.getuid() == 0:
        # Debian's service would make it.
        Path("/run/sshd").mkdir(exist_ok=True)
    host, user, log = tmp_path / "host", tmp_path / "user", tmp_path / "sshd.log"
    for key in (host, user):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {host}
        AuthorizedKeysFile {user}.pub
        AuthenticationMethods publickey
        KexAlgorithms curve25519-sha256
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv HOME={far.root}
        ForceCommand printf Welcome; {far.command} sh -c "$SSH_ORIGINAL_COMMAND"
    """
    (tmp_path / "sshd_config").write_text(settings)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {host.with_suffix('.pub').read_text()}")
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "sshd_config", "-E", log]) as server:
        try:
            until(lambda: "listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            options = f"UserKnownHostsFile={tmp_path}/known", "BatchMode=yes", "IdentityAgent=none"
            words = ["ssh", "-F", "none", "-i", str(user), "-p", str(port)]
            yield shlex.join(
                [*words, *(f"-o{o}" for o in options), f"{getpass.getuser()}@127.0.0.1"]
            )
        finally:
            server.terminate()
