"""Storing reads and downloads only what is new, and loses nothing when runners store at once."""

import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kernelwatch.ci.results_branch import folder
from kernelwatch.store.evidence import Evidence
from kernelwatch.store.files import append_line
from kernelwatch.store.history import read_histories
from tests.kernelwatch.ci.results_in_process import fetched, results
from tests.kernelwatch.store.random_runs import save_run, suite

LOGS = "triage.jsonl", "box/rechecks.jsonl"


def measure(checkout, *commits, started=1):
    for commit in commits:
        save_run(checkout.results_dir, commit, random.Random(commit + started), suite(), started)


def records(*checkouts):
    return {
        (path.name, record.to_json())
        for checkout in checkouts
        for path in checkout.results_dir.glob("box/*.evidence.jsonl")
        for record in Evidence(path.read_bytes(), path, pytest.fail).records
    }


def downloaded(checkout):
    listing = checkout.git("rev-list", "--objects", "--missing=allow-any", "origin/results")
    return {line.partition(" ")[2] for line in listing.splitlines() if ".json" in line}


@pytest.fixture
def runner(origin):
    """It has stored five commits, in two steps, on an origin that filters as GitHub does."""
    origin.push(10)
    origin.git("config", "uploadpack.allowFilter", "true")
    checkout = origin.checkout()
    for commits in (range(3), range(3, 5)):
        measure(checkout, *commits)
        results(checkout, "store")
    return checkout


def test_shards_that_store_at_once_lose_nothing(origin, runner, tmp_path):
    shards = [origin.checkout(depth=1) for _ in range(4)]
    commands = []
    for number, shard in enumerate(shards):
        # Each has a commit of its own, and all have measured commit 4 again.
        measure(shard, 10 + number, 4, started=2 + number)
        for log in LOGS:
            append_line(shard.results_dir / log, f'{{"of": "all"}}\n{{"of": {number}}}')
        archive = [str(tmp_path / f"{number}.zip")] if number % 2 else []
        if archive:
            results(shard, "pack", *archive)
        commands.append((origin.checkout(depth=1) if archive else shard, archive))
    with ThreadPoolExecutor(len(commands)) as pool:
        stores = [pool.submit(e.run, "kernelwatch", "results", "store", *a) for e, a in commands]
    assert all("passed over" not in each.result() for each in stores)

    together = fetched(origin)
    assert records(together) == records(runner, *shards)
    results(shards[0], "fetch")
    expected = sorted(['{"of": "all"}', *(f'{{"of": {number}}}' for number in range(4))])
    for checkout in (together, shards[0]):
        (history,) = read_histories(checkout.results_dir, pytest.fail)
        assert [int(each.commit) for each in history.results] == [0, 1, 2, 3, 4, 10, 11, 12, 13]
        for log in LOGS:
            assert sorted((checkout.results_dir / log).read_text().splitlines()) == expected


def test_a_shallow_clone_downloads_only_what_it_merges_with(origin, runner, tmp_path):
    measure(runner, 4, 5, started=2)
    results(runner, "pack", archive := str(tmp_path / "new.zip"))
    job = origin.checkout(depth=1)
    results(job, "store", archive)

    assert {path for path in downloaded(job) if "/shared/" not in path} == {
        f"box/0000000{commit}-env{suffix}"
        for commit in (4, 5)
        for suffix in (".json", ".evidence.jsonl")
    }
    assert job.git("rev-list", "--count", "origin/results") == "2"
    assert "partialclonefilter" not in job.git("config", "--list")
    job.git("gc", "--quiet")
    results(job, "fetch")
    assert records(job) == records(runner)


def test_an_archive_has_the_shared_parts_that_its_evidence_needs(origin, runner, tmp_path):
    measure(runner, 5)
    results(runner, "pack", str(tmp_path / "new.zip"))
    elsewhere = origin.checkout()
    with zipfile.ZipFile(tmp_path / "new.zip") as archive:
        archive.extractall(elsewhere.results_dir)
    assert records(elsewhere) == {each for each in records(runner) if each[0][:8] == "00000005"}


def test_only_files_that_changed_are_read(origin, runner, monkeypatch):
    clone, read = fetched(origin), []
    monkeypatch.setattr(Path, "read_bytes", lambda p, own=Path.read_bytes: read.append(p) or own(p))
    # The files that were written in the same instant as the note of their ids are read once more.
    results(clone, "store")
    read.clear()
    for action in ("store", "fetch"):
        assert " 0 files" in results(clone, action)
    assert {path.name for path in read if "results" in path.parts} == {folder._IDS}

    path = clone.results_dir / "box/00000002-env.json"
    before = path.stat()
    path.write_text(path.read_text().replace('"date":2', '"date":7'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "Stored 1 file " in results(clone, "store")
    (clone.results_dir / folder._IDS).write_text("{")
    assert " 0 files" in results(clone, "store")


def test_a_fetch_mends_shared_parts_and_a_store_does_not_spread_the_damage(origin, runner):
    expected = records(runner)
    missing, damaged, *_ = sorted(runner.results_dir.glob("box/shared/*"))
    missing.unlink()
    damaged.write_text(damaged.read_text()[:20])
    assert "Stored 0 files" in results(runner, "store")
    results(runner, "fetch")
    assert records(runner) == records(fetched(origin)) == expected


def test_a_decision_made_during_a_fetch_stays(origin, runner, monkeypatch):
    append_line(runner.results_dir / LOGS[0], '{"of": "the runner"}')
    results(runner, "store")
    clone, write = origin.checkout(), folder.Folder.write

    def decide_and_write(self, path, *rest):
        if path == LOGS[0]:
            append_line(clone.results_dir / path, '{"of": "the clone"}')
        write(self, path, *rest)

    monkeypatch.setattr(folder.Folder, "write", decide_and_write)
    results(clone, "fetch")
    assert len((clone.results_dir / LOGS[0]).read_text().splitlines()) == 2
