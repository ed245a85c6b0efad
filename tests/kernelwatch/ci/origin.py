"""A bare repository in GitHub's place, and checkouts of it like those that Actions makes."""

import copy
import json
import subprocess

from tests.kernelwatch.warm import FakeScratch

BENCHMARKS = """
    import os
    import pathlib
    import time

    import toy


    class Cost:
        params = [["ours", "theirs"]]
        param_names = ["provider"]
        peers = ("theirs",)

        def setup(self, provider):
            if reason := os.environ.get(f"SKIP_{provider.upper()}"):
                raise NotImplementedError(reason)
            if path := os.environ.get("PID_FILE"):
                pathlib.Path(path).write_text(str(os.getpid()))
                time.sleep(600)

        def track_cost(self, provider):
            return 7 if provider == "theirs" else toy.cost() * float(os.environ.get("NOISE", 1))


    def track_other():
        return 1
"""


def costing(cost):
    return {"src/toy/__init__.py": f"def cost():\n    return {cost}\n"}


class Origin:
    def __init__(self, root):
        self._root, self._checkouts = root, 0
        self.path = root / "origin.git"
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.path], check=True)
        self.author = FakeScratch(
            root / "author", preload=[], machine="box", rounds=1, gate_rounds=4
        )
        self.author.git("remote", "add", "origin", self.path.as_uri())
        self.author.write({"benchmarks/cost.py": BENCHMARKS})
        self.author.hide_torch()
        # Each commit, fetch and push would start one more git, to look for housekeeping to do.
        settings = root / "gitconfig"
        settings.write_text("[maintenance]\nauto = false\n[receive]\nautogc = false\n")
        self.author.environ |= {"GIT_CONFIG_GLOBAL": str(settings), "GIT_CONFIG_NOSYSTEM": "1"}

    def push(self, *costs):
        commits = [self.author.commit(f"Cost {cost}", costing(cost)) for cost in costs]
        self.author.git("push", "--quiet", "--force", "origin", "main")
        return commits

    def checkout(self, commit="origin/main", depth=None, **environ):
        """With a detached HEAD and no local branch."""
        self._checkouts += 1
        checkout = copy.copy(self.author)
        checkout.root = self._root / f"checkout {self._checkouts}"
        checkout.results_dir = checkout.root / "results"
        checkout.environ = self.author.environ | environ
        checkout.root.mkdir()
        checkout.git("init", "--quiet", "--initial-branch=unborn")
        checkout.git("remote", "add", "origin", self.path.as_uri())
        shallow = [f"--depth={depth}", "+main:refs/remotes/origin/main"] if depth else []
        checkout.git("fetch", "--quiet", "origin", *shallow)
        checkout.git("checkout", "--quiet", "--detach", commit)
        return checkout

    def git(self, *arguments):
        return self.author.git("-C", str(self.path), *arguments)

    def stored(self):
        return set(self.git("ls-tree", "-r", "--name-only", "results").splitlines())

    def stored_json(self, path):
        return json.loads(self.git("show", f"results:{path}"))
