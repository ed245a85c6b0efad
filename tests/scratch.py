"""A scratch git repository with an asv project in it, driven through the real commands."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from asv.results import iter_results

from kernelwatch.store.evidence import Evidence


class Repository:
    def __init__(self, root, gpu=False, branch="main"):
        self.root = Path(root)
        self.results_dir = self.root / "results"
        self.environ = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TRITON_INTERPRET", "KERNELWATCH_", "GIT_"))
        }
        if not gpu:
            self.environ["CUDA_VISIBLE_DEVICES"] = ""
        self.root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", f"--initial-branch={branch}")

    def hide_torch(self):
        """For tests that do not need it: importing it is most of a small run's time."""
        self.write({"notes/sitecustomize.py": "import sys\nsys.modules['torch'] = None"})
        self.environ["PYTHONPATH"] = str(self.root / "notes")

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(textwrap.dedent(text), encoding="utf-8")

    def commit(self, message, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, "-c", "maintenance.auto=false", *arguments]
        return subprocess.check_output(command, cwd=self.root, env=self.environ, text=True).strip()

    def start(self, *arguments, **environ):
        return subprocess.Popen(
            [sys.executable, "-m", *arguments],
            cwd=self.root,
            env={**self.environ, **environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def run(self, *arguments, expect=0, **environ):
        """The output of `python -m ...`, which must exit with `expect`."""
        with self.start(*arguments, **environ) as process:
            output = process.communicate()[0]
        assert process.returncode == expect, f"exit code {process.returncode}:\n{output}"
        return output

    def asv(self, *arguments, **options):
        return self.run("asv", *arguments, **options)

    def gate(self, *arguments, **options):
        """The JSON report, with the printed text under "output"."""
        report = self.root / "notes" / "gate.json"
        output = self.run("kernelwatch", "gate", *arguments, "--json", str(report), **options)
        return {**json.loads(report.read_text()), "output": output}

    def values(self, commit):
        """{(benchmark, *params): value}, as asv itself reads them."""
        (result,) = (r for r in iter_results(str(self.results_dir)) if r.commit_hash == commit)
        found = {}
        for name in result.get_all_result_keys():
            params = result.get_result_params(name)
            values = result.get_result_value(name, params)
            for combination, value in zip(itertools.product(*params), values, strict=True):
                found[(name, *combination)] = value
        return found

    def evidence(self, commit):
        """{(benchmark, *params): record} of the latest run."""
        (path,) = self.results_dir.glob(f"*/{commit[:8]}-*.evidence.jsonl")
        records = Evidence(path.read_bytes(), path, pytest.fail).records
        return {(record.benchmark, *record.params): record for record in records}

    def benchmarks(self):
        return json.loads((self.results_dir / "benchmarks.json").read_text())


def toy_config(**settings):
    return {
        "version": 1,
        "project": "toy",
        "repo": ".",
        "branches": ["main"],
        "plugins": [".kernelwatch.plugin"],
        "environment_type": "kernelwatch",
        "kernelwatch": {"rounds": 2, **settings},
    }


class Scratch(Repository):
    """With kernelwatch set up, for the package "toy"."""

    def __init__(self, root, gpu=False, **settings):
        super().__init__(root, gpu)
        self.conf = toy_config(**settings)
        self.configure()
        ignored = "/env\n/results\n/html\n/notes\n__pycache__\n"
        self.write({"benchmarks/__init__.py": "", "src/toy/__init__.py": "", ".gitignore": ignored})

    def configure(self, **options):
        self.conf.update(options)
        self.write({"asv.conf.json": json.dumps(self.conf, indent=1)})


def table_rows(output):
    """{benchmark: [mark, before, after, ratio]} from the table of `asv compare`."""
    lines = [line for line in output.splitlines() if line.startswith("| ")]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    return {row[4]: row[:4] for row in rows if row[0] != "Change"}
