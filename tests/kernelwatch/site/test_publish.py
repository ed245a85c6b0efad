import json
import math
import re
import socket
import urllib.request
from pathlib import Path

import pytest

from kernelwatch.errors import UsageError
from kernelwatch.store.evidence import evidence_path
from kernelwatch.store.files import replacing_folder
from tests.kernelwatch.site.published import data_of
from tests.kernelwatch.site.sample import NORM, Sample


@pytest.fixture
def sample(tmp_path):
    return Sample(tmp_path / "project", story=range(5))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def commit_counts(sample):
    machines = data_of(sample.html)["machines"]
    return {each["branch"]: each["overview"]["commitCount"] for each in machines}


def test_keeps_asvs_files_and_never_imports_torch(tmp_path):
    sample = Sample(tmp_path, story=range(20))
    output = sample.run("asv", "publish", PYTHONPROFILEIMPORTTIME="1")
    imported = set(re.findall(r"\| +([\w.]+)$", output, re.MULTILINE))
    assert "kernelwatch.site.build" in imported
    assert not imported & {"torch", "triton", "plotly"}

    assert "kernelwatch/main.js" in (sample.html / "index.html").read_text()
    assert "asv.js" in (sample.html / "asv.html").read_text()
    assert "asv.html#" in (sample.html / "regressions.xml").read_text()


def test_damage_is_named_and_passed_over(sample):
    sample.paths[0].write_text('{"commit_hash": "')
    result = json.loads(sample.paths[1].read_text())
    result["results"][NORM][0][:2] = math.inf, "fast"
    result["results"][NORM][result["result_columns"].index("stats_ci_99_a")][2] = "low"
    result["results"]["gemm.time_product"][0].pop()
    sample.paths[1].write_text(json.dumps(result))
    evidence_path(sample.paths[2]).write_text('{"format":1,"bench')
    latest = evidence_path(sample.paths[4])
    latest.write_text(latest.read_text().replace('"started_at":', '"started_at":"today","was":'))
    (sample.results_dir / "list.json").write_text("[]")
    sample.write({"results/other/machine.json": "{"})

    output = "".join(sample.publish().split())
    problems = data_of(sample.html)["problems"]
    for path, fault in [
        (sample.paths[0], "not valid JSON"),
        (sample.paths[1], "is inf, not a finite number"),
        (sample.paths[1], "is 'fast', not a finite number"),
        (sample.paths[1], "does not match its parameters"),
        (evidence_path(sample.paths[2]), "line 1"),
        (latest, "Expected `float`, got `str` - at `$.started_at`"),
    ]:
        assert any(each.startswith(f"h100/{path.name}") and fault in each for each in problems)
        assert path.name in output
    assert commit_counts(sample) == {"main": 4}
    assert not any(b"Infinity" in data for data in contents(sample.html / "graphs").values())


def test_a_failed_publish_leaves_the_previous_site(sample):
    sample.publish()
    before = contents(sample.html)
    # asv fails on this only after our pages are built.
    sample.configure(regressions_thresholds={".*": "much"})
    assert "Non-float threshold" in sample.publish(expect=1)
    assert contents(sample.html) == before
    assert not list(sample.root.glob(".html*"))


def test_a_publish_killed_between_its_renames_loses_nothing(tmp_path):
    target, workspace = tmp_path / "html", tmp_path / ".html.publishing"
    for name in ("previous", "draft"):
        (workspace / name).mkdir(parents=True)
        (workspace / name / "index.html").write_text(name)
    with replacing_folder(target) as draft:
        assert (target / "index.html").read_text() == "previous"
        assert not list(draft.iterdir())
        with pytest.raises(UsageError, match="Another publish"), replacing_folder(target):
            pass
        (draft / "index.html").write_text("new")
    assert contents(tmp_path) == {target / "index.html": b"new"}


def test_never_replaces_a_folder_that_holds_the_results(sample):
    before = contents(sample.results_dir)
    assert "which holds" in sample.publish("--html-dir", "results", expect=1)
    assert contents(sample.results_dir) == before


def test_a_shallow_clone_says_how_to_get_its_history(sample, tmp_path):
    clone = tmp_path / "clone"
    sample.git("clone", "--quiet", "--depth=1", sample.root.as_uri(), str(clone))
    sample.configure(repo=str(clone))
    assert "git fetch --unshallow" in sample.publish(expect=1)
    assert not sample.html.exists()

    for index in range(4):
        sample.paths[index].unlink()
    sample.publish()
    assert commit_counts(sample) == {"main": 1}


def test_publishes_each_configured_branch_within_the_range(sample):
    sample.git("checkout", "--quiet", "-b", "work")
    sample.store(4, commit=sample.commit("Try something"))
    assert "left out 1 of 6 results" in sample.publish()
    assert commit_counts(sample) == {"main": 5}

    sample.configure(branches=["main", "work", "HEAD"], show_commit_url="javascript:alert(1)//")
    sample.publish(f"{sample.hashes[1]}..work")
    assert commit_counts(sample) == {"main": 3, "work": 4}
    assert data_of(sample.html)["commitUrl"] is None


def test_preview_listens_on_loopback_and_outlives_a_publish(sample):
    assert "asv publish" in sample.asv("preview", expect=1)
    sample.publish()
    sample.write({"html/index.html": "earlier"})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "is in use" in sample.asv("preview", "--port", str(port), expect=1)

    with sample.start("asv", "preview", "--port", str(port)) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(address).read() == b"earlier"
            sample.publish()
            assert b"kernelwatch/main.js" in direct.open(address).read()
            if (table := Path("/proc/net/tcp")).exists():
                listeners = re.findall(rf"(\w+):{port:04X} \w+:0000 0A", table.read_text())
                assert listeners == ["0100007F"]
        finally:
            server.terminate()
