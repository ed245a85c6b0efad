"""A new repository with kernelwatch set up in it, for trials of other people's benchmarks."""

import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelwatch.model.record import Record
from kernelwatch.store.evidence import Evidence


class Project:
    """Its measured package is `work`."""

    def __init__(self, folder: Path, python: str, **settings: Any) -> None:
        self.folder, self._python = folder, python
        conf = {
            "version": 1,
            "project": "work",
            "repo": ".",
            "branches": ["main"],
            "plugins": [".kernelwatch.plugin"],
            "environment_type": "kernelwatch",
            "kernelwatch": {"packages": ["work"], **settings},
        }
        subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
        empty = dict.fromkeys(["benchmarks/__init__.py", "work/__init__.py"], "")
        self.commit({"asv.conf.json": json.dumps(conf), **empty})

    def commit(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        git = ["git", "-c", "user.name=Trial", "-c", "user.email=trial@example.com"]
        for arguments in ["add", *files], ["commit", "--quiet", "--message", "Trial"]:
            subprocess.run([*git, *arguments], cwd=self.folder, check=True)

    def command(self, *arguments: str) -> int:
        started = time.monotonic()
        code = subprocess.call([self._python, "-m", *arguments], cwd=self.folder)
        print(f"{arguments[1]}: exit {code} after {time.monotonic() - started:.1f} s", flush=True)
        return code

    def measured(self, bench: str = "") -> list[Record]:
        """Runs the latest commit."""
        self.command("asv", "run", "HEAD^!", "--bench", bench)
        (path,) = self.folder.glob("results/*/*.evidence.jsonl")
        return [r for r in Evidence(path.read_bytes(), path, print).records if r.status == "ok"]
