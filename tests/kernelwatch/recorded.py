"""Made-up results with their evidence, in a real repository, for commands run in this process."""

import contextlib
import io
import json
import random
import re
import statistics

from asv.results import Results
from asv.runner import BenchmarkResult

from kernelwatch import cli
from kernelwatch.model.record import Record, System
from kernelwatch.store.rechecks import Recheck, add_rechecks
from tests.kernelwatch.warm import WarmScratch

START = 1_700_000_000
NAME, ENVIRONMENT = "norm.time_forward", "kernelwatch-py3"
PROVIDERS = ["'ours'", "'other'", "'peer'"]
ENTRY = {"name": NAME, "params": [PROVIDERS], "param_names": ["provider"], "peers": ["'peer'"]}


class Recorded(WarmScratch):
    def __init__(self, root, **settings):
        super().__init__(root, **settings)
        self.hashes, self._random = [], random.Random(0)
        self.folder = self.results_dir / "box"
        self.list_benchmarks(ENTRY)

    def list_benchmarks(self, *entries):
        listing = {each["name"]: {**each, "unit": "seconds"} for each in entries}
        self.write({"results/benchmarks.json": json.dumps({**listing, "version": 2})})

    def add(self, ours=1.0, edits="src/toy/__init__.py", message="Work", **facts):
        """A commit that edits one file. It gets no result if `ours` is "unmeasured"."""
        self.hashes.append(self._commit_edit(message, edits, f"# {len(self.hashes)}"))
        if ours != "unmeasured":
            self.store(len(self.hashes) - 1, ours, **facts)
        return self.hashes[-1]

    def _commit_edit(self, message, path, text):
        if not (self.hashes and (self.root / path).exists()):
            return self.commit(message, {path: text})
        # One process in place of four, which were most of these tests' time.
        self.write({path: text})
        settings = "-c", "core.abbrev=40"
        return re.search("[0-9a-f]{40}", self.git(*settings, "commit", "-am", message))[0]

    def add_many(self, levels, **facts):
        return [self.add(level, **facts) for level in levels]

    def store(
        self,
        index,
        ours,
        other=1.0,
        peer=1.0,
        code="a",
        card="A",
        torch="2.0",
        noise=0.0005,
        reason="wrong output: row 3",
        version="1",
        method="graph",
        revision=None,
        machine="box",
        **own,
    ):
        """`ours` is None for a failure. `code` is its signature, and `own` are further facts."""
        records = []
        for provider, level in zip(PROVIDERS, (ours, other, peer), strict=True):
            times = [1e-5 * (level or 0) * self._random.gauss(1, noise) for _ in range(5)]
            outcome = {"values": {"value": times}, "method": method, "timer_revision": revision}
            records.append(
                Record(
                    NAME,
                    (provider,),
                    version,
                    system=System("x86", "H100", card, "580", {"torch": torch}),
                    signature=code if provider == "'ours'" else "steady",
                    **({"status": "failed", "reason": reason} if level is None else outcome),
                    **(own if provider == "'ours'" else {}),
                )
            )
        commit, date = self.hashes[index], 1000 * (START + index)
        results = Results({"machine": machine}, {}, commit, date, "3", ENVIRONMENT, {})
        values = [statistics.median(r.values["value"]) if r.values else None for r in records]
        outcome = BenchmarkResult(values, [None] * 3, [None] * 3, 0, "", None)
        results.add_result({**ENTRY, "version": version}, outcome)
        results.save(str(self.results_dir))
        name = f"results/{machine}/{commit[:8]}-{ENVIRONMENT}.evidence.jsonl"
        self.write({name: "".join(each.to_json() + "\n" for each in records)})

    def recheck(self, before, after, verdict, ratio=None, version=None):
        ends = self.hashes[before], self.hashes[after]
        when = len(self.hashes)
        facts = verdict, ratio, None, when, version
        add_rechecks(self.folder, [Recheck(ENVIRONMENT, NAME, ("'ours'",), *ends, *facts)])

    def kernelwatch(self, *arguments, expect=0):
        output = io.StringIO()
        with (
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            code = cli.main(arguments)
        assert code == expect, output.getvalue()
        return output.getvalue()

    def rows(self, *arguments):
        return json.loads(self.kernelwatch("changes", "--json", *arguments))

    def story(self, *arguments):
        """Each row as (index of the commit, kind or direction, status, state)."""
        return [
            (
                self.hashes.index(row["after"]),
                row.get("kind") or ("worse" if row["worse"] else "better"),
                row["status"],
                row["state"],
            )
            for row in self.rows(*arguments)
        ]
