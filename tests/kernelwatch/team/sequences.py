"""A team's day in a random order. `python -m tests.kernelwatch.team.sequences COUNT` runs many."""

import itertools
import json
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from asv.results import iter_results

from kernelwatch.report.changes import as_json
from kernelwatch.report.timelines import read_timelines
from kernelwatch.store.locations import Locations
from tests.kernelwatch.team.clones import CONFIG, NAME, Team
from tests.kernelwatch.team.model import Decision, value_of, version_of

STEPS = 12
WEIGHTS = {
    "commit": 4,
    "branch": 2,
    "land": 2,
    "rewrite": 2,
    "measure": 6,
    "catch_up": 2,
    "share": 3,
    "bisect": 3,
    "triage": 5,
}


class Day:
    def __init__(self, team, seed, counts):
        self.team, self.chance, self.counts = team, random.Random(seed), counts
        self.story, self._numbers = [], itertools.count()

    def play(self):
        first = self.team.clones[0]
        self.measure(first, [])
        self.commit(first, most=5)
        self.measure(first, [])
        for _ in range(STEPS):
            clone = self.chance.choice([first, *self.team.clones])
            states = clone.knows.regressions(clone.line()).values()
            weights = WEIGHTS if set(states) - {"fixed"} else {**WEIGHTS, "triage": 0, "bisect": 1}
            (action,) = self.chance.choices(list(weights), list(weights.values()))
            self.story.append(f"{clone.root.name}: {action}")
            getattr(self, action)(clone)
            self.check(clone)
        for clone in self.team.clones:
            self.share(clone, "store")
        self.share(first, "fetch")
        self.check(first)
        by_asv = {each.commit_hash for each in iter_results(str(first.root / "results"))}
        assert by_asv == {commit.hash for commit, _ in first.knows.measured}

    def commit(self, clone, most=3):
        """Works on main, and pushes."""
        self._to_main(clone)
        for _ in range(self.chance.randint(1, most)):
            self._change(clone, edits=1)
        clone.git("push", "--quiet", "origin", "main")

    def branch(self, clone):
        self._to_main(clone)
        clone.git("checkout", "--quiet", "-B", "topic")
        for _ in range(self.chance.randint(1, 2)):
            self._change(clone, edits=6)
        self.measure(clone, [])

    def land(self, clone):
        if clone.git("rev-parse", "--verify", "topic", check=False):
            self._to_main(clone)
            if self.chance.random() < 0.5:
                clone.git("rebase", "--quiet", "main", "topic")
            self._to_main(clone)
            clone.git("merge", "--quiet", "--no-edit", "topic", check=False)
            clone.git("push", "--quiet", "origin", "main")

    def rewrite(self, clone):
        """Rewords main's tip, or puts a commit beneath it."""
        self._to_main(clone)
        if len(line := clone.line()) < 2 or clone.git("rev-parse", "HEAD^2", check=False):
            return
        if self.chance.random() < 0.5:
            clone.git("commit", "--quiet", "--amend", f"--message=Words {next(self._numbers)}")
        else:
            clone.git("reset", "--quiet", "--hard", "HEAD^")
            clone.commit(self._new_file(self.chance.choice(["src/toy/slow", "src/toy/plain"])))
            clone.git("cherry-pick", line[-1].hash)
        clone.git("push", "--quiet", "--force", "origin", "main")

    def measure(self, clone, commits=None):
        if commits is None:
            line = clone.line("HEAD")
            some = f"{self.chance.choice(line).hash}^!"
            last = f"{line[max(len(line) - 4, 0)].hash}..HEAD" if line[1:] else "HEAD"
            commits = self.chance.choice([[], [], [some], [last], [last], [some, "--quick"]])
        self.story.append(f"  asv run {commits}")
        if self._measuring(clone, "asv", "run", *commits) and self.chance.random() < 0.7:
            clone.run("asv", "run", *commits)

    def catch_up(self, clone):
        self._to_main(clone)
        self._measuring(clone, "kernelwatch", "catch-up")
        self._note_culprits(clone)

    def share(self, clone, action=None):
        for each in [action] if action else self.chance.sample(["store", "fetch"], 2):
            if each == "fetch" or clone.knows.measured:
                clone.run("kernelwatch", "results", each)
                known = [self.team.stored, clone.knows]
                known.pop(each == "fetch").learn(known[0])

    def bisect(self, clone):
        if len(line := clone.line()) < 2:
            return
        ranges = [(r["before"], r["after"]) for r in self._listed(clone) if r["state"] == "open"]
        places = clone.knows.places(line)
        ends = [(places[before], places[after]) for before, after in ranges]
        good, bad = self.chance.choice([*ends, sorted(self.chance.sample(range(len(line)), 2))])
        version = version_of(clone.line("HEAD")[-1].files)
        values = [value_of(commit.files, version) for commit in line]
        report = clone.root.parent / "bisect.json"
        arguments = line[good].hash, line[bad].hash, f"--bench={NAME}", f"--json={report}"
        self.story.append(f"  {good}..{bad} of {values}")
        clone.run("kernelwatch", "bisect", *arguments, expect=[values[bad] <= values[good]])
        for finding in json.loads(report.read_text())["findings"]:
            if finding["kind"] == "culprit":
                at = places[finding["commits"][0]]
                assert min(values[at : bad + 1]) > values[at - 1]
                self.counts["culprits"] += 1
        self._note_culprits(clone)

    def triage(self, clone):
        line, listed = clone.line(), [r for r in self._listed(clone) if r["state"] != "fixed"]
        if not (listed and clone.knows.is_exact(line)):
            return
        row, places = self.chance.choice(listed), clone.knows.places(line)
        action = self.chance.choice(["accept", "noise"]) if row["state"] == "open" else "reopen"
        ends = places[row["before"]], places[row["after"]]
        versions = frozenset(m.version for m in clone.knows.regressions(line) if m.overlaps(*ends))
        # The command follows HEAD where that lies on top of the branch.
        clone.git("checkout", "--quiet", "--detach", "origin/main")
        arguments = "triage", row["after"], action, "--branch=origin/main"
        self.story.append(f"  {action} {ends}")
        if "nothing to reopen" not in clone.run("kernelwatch", *arguments, expect=(0, 2)):
            commits = (self.team.commits[row[end]] for end in ("before", "after"))
            decision = Decision(next(self._numbers), action, *commits, versions, row["ratio"])
            clone.knows.decisions.add(decision)
            self.counts["decisions"] += 1

    def check(self, clone):
        knows, line = clone.knows, clone.line()
        assert clone.values() == {(c.hash, v): value_of(c.files, v) for c, v in knows.measured}
        places, states = knows.places(line), knows.regressions(line)
        rows = [row for row in self._listed(clone) if row["state"] == "open"]
        listed = [(places[row["before"]], places[row["after"]]) for row in rows]
        self.counts["checks"] += 1
        if not knows.is_exact(line):
            for start, end in listed:
                assert value_of(line[end].files, "") > value_of(line[start].files, "")
            return
        expected = [move for move, state in states.items() if state == "open"]
        facts = f"listed {listed}, of {states}"
        # Where several versions show a regression, one of them is listed.
        assert set(listed) <= {(move.start, move.end) for move in expected}, facts
        assert all(any(move.overlaps(*each) for each in listed) for move in expected), facts
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(listed))), facts
        self.counts.update({"exact checks": 1, "open regressions": len(listed)})

    def _listed(self, clone):
        if not clone.knows.measured:
            return []
        project = Locations.of(CONFIG, clone.root)
        timelines = read_timelines(project, lambda _: None, only_pushed=True)
        return [row for row in as_json(each for each in timelines if each.commits) if row["worse"]]

    def _note_culprits(self, clone):
        for path in clone.root.glob("results/box/rechecks.jsonl"):
            for each in map(json.loads, path.read_text().splitlines()):
                parent = clone.git("rev-parse", f"{each['after']}^", check=False)
                if (each["verdict"], each["before"]) == ("slower", parent):
                    clone.knows.culprits.add((parent, each["after"], each["version"]))

    def _measuring(self, clone, *command):
        """Something may happen in the middle of it. Returns whether that cut it short."""
        kind = self.chance.choice([None] * 5 + ["interrupt", "full disk", "checkout"])
        countdown, happened = itertools.count(self.chance.randint(0, 4), -1), []

        def mishap():
            if next(countdown) == 0 and kind:
                happened.append(kind)
                if kind == "interrupt":
                    raise KeyboardInterrupt
                if kind == "checkout":
                    (clone.root / "benchmarks/b.py").unlink()
                    (clone.root / "benchmarks/edit in passing").touch()
            return (
                "OSError: [Errno 28] No space left on device" if "full disk" in happened else None
            )

        self.team.mishap = mishap
        clone.run(*command, expect=(0, 1, 2, 130) if kind in ("interrupt", "full disk") else (0,))
        self.team.mishap = None
        self.story += happened
        self.counts.update(happened)
        if "checkout" in happened:
            assert not any("passing" in version for _, version in self.team.samples)
            (clone.root / "benchmarks/edit in passing").rename(clone.root / "benchmarks/b.py")
        return happened and kind != "checkout"

    def _to_main(self, clone):
        clone.git("fetch", "--quiet", "origin", "+main:refs/remotes/origin/main")
        clone.git("checkout", "--quiet", "-B", "main", "origin/main")

    def _change(self, clone, edits):
        slow = sorted(clone.root.glob("src/toy/slow*"))
        kinds = "src/toy/slow", "src/toy/plain", "benchmarks/edit", "benchmarks/blind", None
        (kind,) = self.chance.choices(kinds, [5, 3, edits, edits // 3, 3 * bool(slow)])
        clone.commit(self._new_file(kind) if kind else {self.chance.choice(slow): None})

    def _new_file(self, stem):
        number = next(self._numbers)
        return {f"{stem}{number}": f"{stem} {number}\n"}


def play(root, seed, counts):
    with Team(root, size=2 + seed % 2) as team:
        day = Day(team, seed, counts)
        try:
            day.play()
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *day.story]))
            raise


def main(count, first=0):
    counts, started, faults = Counter(), time.monotonic(), []
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as root:
            try:
                play(Path(root), seed, counts)
            except Exception:
                faults.append(seed)
                print(traceback.format_exc(limit=-2), flush=True)
        if (done := seed - first + 1) % 50 == 0 or done == count:
            seconds = f"{time.monotonic() - started:.0f} s, {sum(os.times()[:4]):.0f} CPU s"
            print(f"{done} sequences in {seconds}: {dict(counts)}", flush=True)
    print(f"Seeds that failed: {faults}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
