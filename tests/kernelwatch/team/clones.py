"""Clones of one repository that run the real commands in this process, on a made-up GPU."""

import contextlib
import functools
import io
import itertools
import json
import logging
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import asv.main
from asv.console import log

from kernelwatch import cli
from kernelwatch.host.caches import cache_root
from kernelwatch.host.placing import Snapshot
from kernelwatch.model.case import Benchmark
from kernelwatch.model.inspection import Inspection
from kernelwatch.model.record import Launch
from kernelwatch.model.sample import Failure, Sample
from kernelwatch.model.tasks import Describe, Trace
from kernelwatch.project import project
from kernelwatch.tracking.commit_run import CommitRun
from tests.kernelwatch.fake_host import GPU, FakeHost
from tests.kernelwatch.quick_asv import quicken_asv
from tests.kernelwatch.team.model import Commit, Knowledge, value_of, version_of
from tests.scratch import toy_config

NAME = "b.track_cost"
_ASV_PARSER = functools.cache(asv.main.commands.make_argparser)
CONFIG = toy_config(gate_rounds=4, machine="box")
FIRST_FILES = {
    "asv.conf.json": json.dumps(CONFIG),
    ".gitignore": "/env\n/results\n",
    "benchmarks/__init__.py": "",
    "benchmarks/b.py": "",
    "src/toy/__init__.py": "",
}
GIT_CONFIG = """
[user]
name = Test
email = test@example.com
[maintenance]
auto = false
[receive]
autogc = false
[core]
fsync = none
[init]
defaultBranch = main
templateDir =
"""


class _RememberingGit:
    """Starting git is most of the time, so a question is not asked again while its answer holds."""

    _FOR_GOOD = re.compile(
        r"ls-tree|diff-tree|var|check-ref-format|config \S+$|rev-parse --(sh|is)"
    )
    _FOR_NOW = re.compile(r"log|rev-list|rev-parse|cat-file|name-rev|merge-base|patch-id")
    _MOVES_NOTHING = re.compile(r"status|ls-|clean|checkout -f|add|diff")

    def __init__(self):
        self._run, self._for_good, self._for_now = subprocess.run, {}, {}

    def __call__(self, command, **options):
        words = " ".join(map(str, command[3:] if command[1] == "-C" else command[1:]))
        key = Path.cwd(), str(options.get("cwd")), *command, options.get("input"), *options
        is_lasting = self._FOR_GOOD.match(words) and "refs/" not in words
        if not (is_lasting or self._FOR_NOW.match(words)):
            if not self._MOVES_NOTHING.match(words):
                self._for_now.clear()
            return self._run(command, **options)
        answers = self._for_good if is_lasting else self._for_now
        if key not in answers:
            answers[key] = self._run(command, **options)
        return answers[key]


class _Host(FakeHost):
    def __init__(self, team):
        super().__init__(system=GPU)
        self._answer, self._snapshots = team.answer, {}

    def _do(self, build, asked):
        key = build.suite.folder, build.suite.root and build.tree.identity
        snapshot = self._snapshots[key] = self._snapshots.get(key) or Snapshot(build)
        result = super()._do(snapshot.placed(build, cache_root()), asked)
        return replace(result, started_at=time.time())


def _installed(build):
    return _names_in(Path(build.tree.pins["toy"], "toy"))


def _names_in(folder):
    return [path.name for path in folder.iterdir()]


class Team(contextlib.ExitStack):
    def __init__(self, root, size):
        super().__init__()
        self.commits, self.stored, self.clock = {}, Knowledge(), itertools.count(1_700_000_000)
        # Of the command that is running: what it measured, and what happens before some sample.
        self.samples, self.mishap, self._is_tracking = [], None, False
        self._patch(root)
        git(root, "init", "--quiet", "--bare", "origin")
        git(root, "clone", "--quiet", "origin", "0")
        self.clones = [Clone(self, root / "0")]
        self.clones[0].commit(FIRST_FILES)
        self.clones[0].git("push", "--quiet", "origin", "main")
        for number in range(1, size):
            git(root, "clone", "--quiet", "origin", str(number))
            self.clones.append(Clone(self, root / str(number)))

    def answer(self, build, task):
        """Stands in for a worker, which reads the suite that it is given when it is asked."""
        is_sample = self._is_tracking and not isinstance(task, Trace)
        if is_sample and self.mishap and (reason := self.mishap()):
            return Failure(reason)
        version = version_of(_names_in(build.suite.folder))
        if isinstance(task, Describe):
            entry = {"name": NAME, "type": "track", "unit": "steps", "version": version}
            return [Benchmark.from_entry({**entry, "params": [], "param_names": [], "code": ""})]
        value = value_of(_installed(build), version)
        if isinstance(task, Trace):
            return Inspection((Launch("kernel", code=str(value)),))
        if self._is_tracking:
            self.samples.append((build.commit, version))
        return Sample({"value": value})

    def _patch(self, root):
        def patch(owner, name, value):
            self.enter_context(mock.patch.object(owner, name, value))

        def measure(run, rule, original=CommitRun.measure):
            with mock.patch.object(self, "_is_tracking", True):
                original(run, rule)

        root.mkdir(parents=True, exist_ok=True)
        (root / "gitconfig").write_text(GIT_CONFIG)
        environ = {"PATH": os.environ["PATH"], "HOME": str(root)}
        environ |= {"GIT_CONFIG_GLOBAL": str(root / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
        self.enter_context(mock.patch.dict(os.environ, environ, clear=True))
        quicken_asv(patch)
        patch(project, "LocalHost", lambda *_: _Host(self))
        patch(CommitRun, "measure", measure)
        patch(log, "enable", lambda _: None)
        patch(os, "fsync", lambda _: None)
        patch(subprocess, "run", _RememberingGit())
        patch(asv.main.commands, "make_argparser", _ASV_PARSER)


def git(folder, *arguments, check=True):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return None if done.returncode else done.stdout.strip()


class Clone:
    def __init__(self, team, root):
        self.team, self.root, self.knows = team, root, Knowledge()

    def git(self, *arguments, **options):
        return git(self.root, *arguments, **options)

    def commit(self, files):
        """A file without a text is deleted."""
        for name, text in files.items():
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        date = next(self.team.clock)
        self.git("add", "--all")
        self.git("commit", "--quiet", f"--message=Change {date}", f"--date={date} +0000")
        return self.line("HEAD")[-1]

    def line(self, tip="origin/main"):
        found, commits = (
            self.git("log", "--first-parent", "--format=%H %at", tip),
            self.team.commits,
        )
        for commit, date in map(str.split, found.splitlines()):
            if commit not in commits:
                paths = self.git("ls-tree", "-r", "--name-only", commit).split()
                commits[commit] = Commit(commit, int(date), frozenset(Path(p).name for p in paths))
        return [commits[each.split()[0]] for each in reversed(found.splitlines())]

    def run(self, program, *arguments, expect=(0,)):
        """Returns what it printed, and notes what it measured for the history."""
        self.team.samples = samples = []
        with (
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(output := io.StringIO()),
            contextlib.redirect_stderr(output),
            mock.patch.object(logging.root, "handlers", [logging.StreamHandler(output)]),
            mock.patch.object(sys, "argv", [program, *arguments]),
        ):
            try:
                code = cli.main(arguments) if program == "kernelwatch" else asv.main.main()
            except SystemExit as ending:
                code = ending.code
        assert code in expect, f"{program} {arguments} gave {code}:\n{output.getvalue()}"
        for commit, version in samples:
            self.line(commit) if commit not in self.team.commits else None
            self.knows.measured.add(key := (self.team.commits[commit], version))
            if "--quick" not in arguments and (code == 0 or samples.count((commit, version)) > 1):
                self.knows.whole.add(key)
        return output.getvalue()

    def values(self):
        """Reads {(hash, version): value} from the files, without the tracker."""
        found = {}
        for path in self.root.glob("results/box/*-*.json"):
            data = json.loads(path.read_text())
            rows = [dict(zip(data["result_columns"], data["results"][NAME], strict=False))]
            rows += data.get("kernelwatch", {}).get("other_versions", {}).get(NAME, [])
            found |= {(data["commit_hash"], row["version"]): row["result"][0] for row in rows}
        return found
