"""Runs git, with its complaints as messages."""

import os
import subprocess
from pathlib import Path

from kernelwatch.errors import UsageError


class GitError(UsageError):
    pass


class Git:
    def __init__(self, repository: Path) -> None:
        self.folder = repository

    def raw(self, *arguments: str, stdin: bytes = b"", **environ: str) -> bytes:
        command = ["git", "-C", str(self.folder), *arguments]
        # Nobody is there to type a password, and looking at the status must not rewrite the index.
        environ = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **environ}
        try:
            done = subprocess.run(command, input=stdin, capture_output=True, env=environ)
        except OSError as error:
            raise GitError(f"cannot run git: {error.strerror}") from error
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()
            raise GitError(f"git {arguments[0]} failed: {complaint}")
        return done.stdout

    def __call__(self, *arguments: str, stdin: bytes = b"", **environ: str) -> str:
        return os.fsdecode(self.raw(*arguments, stdin=stdin, **environ)).strip()

    def ask(self, *arguments: str) -> str:
        """Returns an empty string if git is missing or fails."""
        try:
            return self(*arguments)
        except GitError:
            return ""

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.raw(*arguments)
        except GitError:
            return False
        return True

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"
