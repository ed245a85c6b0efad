"""The Overview, and the page of each regression."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from kernelwatch.cli import main
from kernelwatch.model.case import Benchmark, Case, Series
from kernelwatch.model.patterns import CasePatterns
from kernelwatch.model.settings import Settings
from kernelwatch.store.rechecks import Recheck, add_rechecks
from tests.kernelwatch.recorded import ENTRY, NAME, Recorded
from tests.kernelwatch.site import h100 as truth
from tests.kernelwatch.site import sample as story
from tests.kernelwatch.site.published import build
from tests.kernelwatch.site.sample import COMMITS, MARKUP, NORM, SLOWER_FROM, Sample

pytestmark = pytest.mark.xdist_group("site")


def counts(tab):
    return {name: int(n) for n, name in (each.split(" ", 1) for each in tab.texts(".tabs a"))}


def decision_on(tab, action):
    """The arguments of the command between the fetch and the store."""
    return shlex.split(tab.page.inner_text(f"#{action}").splitlines()[1])[1:]


def test_confirmed_regressions_come_first_by_size_and_the_suspected_apart(h100):
    first, second = h100.open().texts(".entry")
    assert first.startswith("+31.3% 14.94 μs → 19.62 μs open")
    assert "cuda, residual=True, tokens=1024 and 1 more case registers 64 → 32" in first
    assert second.startswith("+27.9%") and "and 5 more cases" in second
    assert truth.CUDA_SLOWER in first and truth.TRITON_SLOWER in second

    # Without the repository, nothing tells that the last commit changed no code.
    assert counts(h100)["suspected"] == 1
    (suspected,) = h100.click("#list-suspected").texts(".entry")
    assert truth.WHOLE_SUITE in suspected and "suspected" in suspected
    for name in ("fixed", "failures"):
        (failure,) = h100.click(f"#list-{name}").texts(".entry")
        assert "wrong output" in failure and f"Fixed at {truth.REVERT}" in failure


def test_a_search_finds_entries_of_every_list(h100):
    h100.open().page.fill("#search", "WRONG triton ")
    h100.page.wait_for_selector("#entries :text('1 match')")
    assert truth.WRONG in h100.text("#entries")
    assert truth.CUDA_SLOWER in h100.open(search="spills cuda").text(".entry")


@pytest.mark.parametrize(
    ("typed", "case"),
    [
        ("cuda tokens=512", "('cuda', True, 512)"),
        ("+27.5%", "('cuda', True, 512)"),
        ("cuda, residual=True, tokens=1024", "('cuda', True, 1024)"),
        (f"{truth.TOKENS}(provider='cuda', residual=True, tokens=512)", "('cuda', True, 512)"),
        ("open block 256 → 1024 residual=False tokens=128", "('triton', False, 128)"),
        ("registers 64 -> 32", "('cuda', True, 1024)"),
    ],
)
def test_a_search_opens_the_case_that_it_names(h100, typed, case):
    assert h100.open(search=typed).click(".entry a").query()["case"] == [truth.TOKENS + case]


def test_a_search_finds_a_derived_series_and_a_failure_without_a_culprit(tmp_path, new_tab):
    project = Recorded(tmp_path)
    derived = {**ENTRY, "name": "norm.track_host_time", "derived_from": NAME, "metric": "host_time"}
    project.list_benchmarks(ENTRY, derived)
    project.add_many([1, 1, 1], peer=None)
    project.add_many([2, 2, 2], peer=None, code="b")
    for path in project.folder.glob("*-py3.json"):
        result = json.loads(path.read_text())
        result["results"][derived["name"]] = result["results"][NAME]
        path.write_text(json.dumps(result))
    build(tmp_path, tmp_path / "html", charts=False)
    tab = new_tab(tmp_path / "html")
    for typed in "track_host_time", "ours · host time per call":
        assert not tab.open(search=typed).page.is_visible("#failing")
        assert tab.click(".entry a").query()["case"] == ["norm.track_host_time('ours')"]
    assert tab.open(search="wrong output peer").text("#entries").startswith("1 match")
    assert tab.page.is_visible("#failing article")

    tab.open("regression", commit=project.hashes[3]).pick("scope", "1")
    assert "also covers 1 other change on box" in tab.text("#commands .notice")
    assert "Marked 2 regressions" in project.kernelwatch(*decision_on(tab, "accept"))


def test_an_entry_counts_its_slowdowns_apart_from_its_failures(mixed, new_tab):
    assert "tokens=1024 and 3 worse cases" in new_tab(mixed.html).open().text(".entry")


def test_accepting_slowdowns_shares_the_decision_and_leaves_the_failure_open(
    mixed, tmp_path, new_tab
):
    shutil.copytree(mixed.root, clone := tmp_path / "clone")
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path / "origin"], check=True)
    subprocess.run(["git", "remote", "add", "origin", tmp_path / "origin"], cwd=clone, check=True)
    note = "-It's $(meant)"
    tab = new_tab(mixed.html).open("regression", commit=mixed.hashes[SLOWER_FROM])
    assert "Accept this failure:" in tab.text("#commands")
    tab.click("#cases a:has-text('tokens=256')")
    assert "Accept the 3 open regressions of cases that run:" in tab.text("#commands")
    assert "--note" not in tab.text("#accept")
    tab.page.fill("#why", note)
    path = f"{Path(sys.executable).parent}:{mixed.environ['PATH']}"
    script = ["bash", "-e", "-c", tab.page.inner_text("#accept")]
    subprocess.run(script, cwd=clone, env=mixed.environ | {"PATH": path}, check=True)

    shutil.rmtree(clone / "results")
    with contextlib.chdir(clone):
        assert main(["results", "fetch"]) == 0
    build(clone, clone / "html", charts=False)
    tab = new_tab(clone / "html").open("regression", commit=mixed.hashes[SLOWER_FROM])
    assert [(row[1] == "fails", row[3]) for row in tab.rows("#cases")] == [
        (True, "open"),
        *[(False, "accepted")] * 3,
    ]
    assert tab.open(list="accepted").text(".note") == note


def test_a_copy_button_answers_every_time(sample, tab):
    tab.open("regression", commit=sample.hashes[SLOWER_FROM])
    answered = ".command button:not(:text-is('Copy'))"
    for name in "explain", "accept":
        tab.page.click(f"#{name} + button")
        tab.page.wait_for_selector(f"#{name} + button:not(:text-is('Copy'))")
        assert tab.page.locator(answered).count() <= 1
    tab.page.wait_for_selector(answered, state="detached")


def test_a_failure_leads_the_list_and_a_new_version_is_no_regression(sample, tab):
    failure, slower = tab.open().texts(".entry")
    assert failure.startswith("fails open") and sample.hashes[story.FAILING_FROM][:8] in failure
    assert "cuda, residual=True, tokens=1024 wrong result: <b>row</b> 3" in failure
    assert f"Unroll {MARKUP}" in slower and "and 2 more cases" in slower
    link = tab.page.get_attribute(".entry:last-of-type .small a", "href")
    assert link == f"https://example.org/toy/commit/{sample.hashes[SLOWER_FROM]}"
    assert "stale" not in tab.text("#latest") and not tab.page.locator("#failing").count()

    (fixed,) = tab.click("#list-fixed").texts(".entry")
    assert f"Fixed at {sample.hashes[story.BRIEFLY_SLOW.stop][:8]}" in fixed
    assert "Load the weights once" in tab.click("#list-better").text(".entry >> nth=0")


def test_a_regressions_page_has_the_cause_the_kernels_and_the_commands(sample, tab):
    before, commit = sample.hashes[SLOWER_FROM - 1], sample.hashes[SLOWER_FROM]
    tab.open("regression", commit=commit).click("#cases a:has-text('tokens=256')")
    assert tab.text("h1") == f"Unroll {MARKUP}" and tab.focused() == "finding"
    assert [float(row[1][:-1]) for row in tab.rows("#cases")] == pytest.approx([25] * 3, abs=0.5)
    assert "machine code of norm changed: registers 64 → 168" in tab.text("#causes")
    assert tab.rows("#kernels") == [
        ["norm", "3.840 μs", "5.440 μs", "+41.7%", "changed", "registers 64 → 168"],
        ["add", "2.560 μs", "2.560 μs", "0.0%", "same", ""],
    ]
    for name in ("explain", "bisect"):
        *start, option, pattern = shlex.split(tab.text(f"#{name}"))
        assert [*start, option] == ["kernelwatch", name, before[:12], commit[:12], "--bench"]
        selects, norm = CasePatterns([pattern], "--bench").matches, Benchmark(NORM)
        cases = [("'triton'", "True", tokens) for tokens in ("256", "2560")]
        assert [selects(Series(Case(norm, case), norm)) for case in cases] == [True, False]

    assert "168 registers" in tab.click("#its-history").text("#point")
    assert len(tab.back().click("#its-comparison").rows("#cases")) == 3


def test_the_triage_commands_work_and_their_states_and_notes_show(tmp_path, new_tab, monkeypatch):
    sample = Sample(tmp_path, story=range(SLOWER_FROM - 2, SLOWER_FROM + 2))
    monkeypatch.chdir(tmp_path)

    def republished():
        build(tmp_path, sample.html, charts=False)
        return new_tab(sample.html).open("regression", commit=sample.hashes[SLOWER_FROM])

    tab = republished()
    for action, state in [("accept", "accepted"), ("reopen", "open"), ("noise", "noise")]:
        tab.page.fill("#why", f"{action}: {MARKUP}")
        assert main(decision_on(tab, action)) == 0
        assert republished().text(".headline .badge") == state
        assert tab.text(".note").startswith(f"{action}: {MARKUP} Decided on")
        listed = {name for name, number in counts(tab.open()).items() if number}
        assert listed == {state}
        assert MARKUP in tab.click(f"#list-{state}").text(".note")
        tab.click(".entry a")


def test_a_recheck_narrows_a_regression_and_the_earlier_link_follows(tmp_path, new_tab):
    sample = Sample(tmp_path, story=range(SLOWER_FROM - 2, SLOWER_FROM + 3))
    good, culprit, _, seen = (sample.hashes[SLOWER_FROM + step] for step in range(-1, 3))
    for index in (SLOWER_FROM, SLOWER_FROM + 1):
        sample.paths[index].unlink()
    build(tmp_path, sample.html, charts=False)
    tab = new_tab(sample.html).open("regression", commit=seen, machine="h100")
    assert "Or one of the 2 commits before it" in tab.text("#culprit")
    link = tab.url

    proofs = [
        Recheck("py3", NORM, ("'triton'", "True", tokens), good, culprit, "slower", 1.25, None, 1e9)
        for tokens in story.TOKENS
    ]
    add_rechecks(sample.results_dir / "h100", proofs)
    build(tmp_path, sample.html, charts=False, settings=Settings(quarantine=("128",)))
    assert f"traced it to {culprit[:8]}" in new_tab(sample.html).visit(link).text(".notice")
    assert tab.query()["commit"] == [culprit] and "Or one of" not in tab.text("#culprit")
    assert tab.rows("#rechecks") == [
        [f"{good[:8]}..{culprit[:8]}", "slower, which confirms it", "+25.0%", "2001-09-09"]
    ]
    assert [row[3] for row in tab.rows("#cases")] == ["open", "open", "open quarantined"]


def test_a_regressions_link_needs_no_machine_and_says_when_there_is_none(sample, tab):
    for machine in ({}, {"machine": "h100"}, {"machine": "h100/py3"}):
        tab.open("regression", commit=sample.hashes[SLOWER_FROM][:7], **machine)
        assert tab.query()["machine"] == ["h100/py3/main"]
    tab.open("regression", commit=sample.hashes[1])
    assert f"No change is listed at commit {sample.hashes[1][:8]}" in tab.text(".notice")
    assert tab.click("#instead").text("h1").startswith("h100")


def test_a_silent_machine_turns_stale_without_another_publish(sample, new_tab):
    tab = new_tab(sample.html)
    fresh, _, old = (row[-1] for row in tab.open().rows("#machines"))
    assert "stale" not in fresh
    assert old == f"{COMMITS - 3} days ago stale"
    assert "main is 21 commits ahead" in tab.pick("machine", "old box/py3/main").text("#latest")
    assert tab.text("#elsewhere") == "Open elsewhere: 2 on h100."

    later = 1000 * (datetime.now(UTC) + timedelta(days=4)).timestamp()
    tab.page.evaluate("later => { Date.now = () => later; }", later)
    assert re.match("stale Measured 4 days ago", tab.open().text("#latest"))


def test_a_case_that_never_worked_is_listed_with_its_reason(tmp_path, new_tab):
    sample = Sample(tmp_path, story=[story.FAILING_FROM])
    build(tmp_path, sample.html, charts=False)
    tab = new_tab(sample.html).open()
    assert "wrong result: <b>row</b> 3 cuda, residual=True, tokens=1024" in tab.text("#failing")
    assert "wrong result" in tab.click("#failing p a").text("#reading")
