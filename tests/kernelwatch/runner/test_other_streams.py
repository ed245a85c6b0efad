"""A call whose timer missed some launches is timed again on all streams, by every command."""

import pytest

from kernelwatch.model.inspection import UNTIMED_LAUNCHES, Inspection, signed
from kernelwatch.model.record import Launch, Record
from tests.kernelwatch.recorded import Recorded
from tests.kernelwatch.signed_project import FIRST, SECOND, SUITE, SignedProject
from tests.scratch import table_rows

FILL, WORK, OTHER = (Launch(name, code=name) for name in ("fill", "work", "other"))
ONLY_ELSEWHERE = """
class Elsewhere:
    def time_it(self):
        return [("side", "plain", 3.57e-4)]
"""


def elsewhere(seconds):
    return {"second": ("side flip", "plain", seconds)}


@pytest.fixture
def project(tmp_path):
    return SignedProject(tmp_path / "project")


@pytest.mark.parametrize(
    ("method", "traced", "is_missed"),
    [
        ("graph", Inspection((FILL, WORK)), True),
        ("graph", Inspection((FILL, FILL)), True),
        ("graph", Inspection((FILL, WORK), "its machine code is unknown"), True),
        ("graph", Inspection((FILL,)), False),
        ("graph", Inspection((OTHER,)), False),
        ("events", Inspection((FILL, WORK), uses_other_streams=True), True),
        ("events", Inspection((FILL, WORK)), False),
        ("host", Inspection((WORK,)), True),
        ("host", Inspection(), False),
        ("cupti", Inspection((FILL, WORK), uses_other_streams=True), False),
        ("steps", Inspection((FILL, WORK)), False),
    ],
)
def test_which_traces_show_that_a_timer_missed_work(method, traced, is_missed):
    record = signed(Record("b.time_it", method=method, launches=(FILL,)), traced)
    assert (record.no_signature == UNTIMED_LAUNCHES) == is_missed
    after_a_crash = signed(record, Inspection(unknown="it crashed"))
    assert (after_a_crash.no_signature == UNTIMED_LAUNCHES) == is_missed


def test_a_run_stores_the_whole_time_from_every_process_with_its_launches(project):
    project.write({"benchmarks/b.py": SUITE + ONLY_ELSEWHERE})
    commit = project.change("Another stream", elsewhere(3.56e-4))
    assert "cupti" in project.asv("run", "HEAD^!")
    values, records = project.values(commit), project.evidence(commit)
    for key in ("b.K.time_it", "'second'"), ("b.Elsewhere.time_it",):
        record, seconds = records[key], 3.57e-4
        assert [values[key], *record.values["value"]] == pytest.approx([seconds] * 3, rel=1e-3)
        assert record.method == "cupti" and record.signature and not record.no_signature
        assert sum(each.seconds for each in record.launches) == pytest.approx(seconds)
        assert [state.other_processes for state in record.gpu_states] == [0, 0]
    assert {records["b.K.time_it", name].method for name in ("'first'", "'third'")} == {"graph"}


def test_there_is_no_time_if_the_second_timer_fails(project):
    commit = project.change("Another stream", elsewhere(3.56e-4))
    output = project.asv("run", "HEAD^!", expect=2, PRETEND_CUPTI_FAILS="1")
    assert f"{SECOND} failed: AssertionError: CUPTI failed" in output
    assert project.values(commit)["b.K.time_it", "'second'"] is None
    report = project.gate("HEAD~1", "HEAD", expect=1, PRETEND_CUPTI_FAILS="1")
    assert [each["verdict"] for each in report["findings"]] == ["failing"]


def test_the_gate_sees_through_a_move_to_another_stream_with_one_timer(project):
    # The graph adds a gap to every call, which would hide 3% if only one side had it.
    project.commit("Gaps", {"benchmarks/b.py": SUITE + "    graph_seconds = 1e-6\n"})
    project.change("Slower, and out of sight", elsewhere(1.033e-5))
    report = project.gate("HEAD~1", "HEAD", expect=1)
    (slower,) = (each for each in report["cases"] if each["verdict"] == "slower")
    assert slower["ratio"] == pytest.approx(1.03, abs=0.002)
    assert [each["method"] for each in slower["evidence"].values()] == ["cupti"] * 2
    assert project.processes()[FIRST] == 2
    assert "side flip" in project.run("kernelwatch", "explain", "HEAD~1", "HEAD", "-b", SECOND)


def test_the_gate_gives_no_pass_between_a_host_time_and_a_longer_one_on_another_stream(project):
    suite = "import toy\n\ndef time_it():\n    return list(toy.KERNELS.values())\n"
    project.configure(kernelwatch={"gate_rounds": 3})
    project.commit("No launch, which takes the host a second", {"benchmarks/b.py": suite})
    project.change("Two seconds", elsewhere(2.0))
    assert "timer host -> cupti" in project.gate("HEAD~1", "HEAD", expect=2)["output"]


@pytest.mark.parametrize(
    ("signature", "revision", "regressions"), [(None, None, 0), ("a", None, 1), (None, 2, 1)]
)
def test_only_a_short_time_of_the_release_is_no_level_to_regress_from(
    tmp_path, signature, revision, regressions
):
    history = Recorded(tmp_path)
    before = history.add_many([1] * 4, code=signature, revision=revision)[-1]
    after, *_ = history.add_many([50] * 4, code="b", method="cupti")
    assert len(history.rows("--open")) == regressions
    history.write({"results/box/machine.json": '{"machine": "box", "version": 1}'})
    output = history.asv("compare", before, after, "--machine", "box")
    assert table_rows(output)["norm.time_forward('ours')"][0] == "+" * regressions
    assert ("timed on all streams" in " ".join(output.split())) == (not regressions)


@pytest.mark.parametrize(("signature", "mark"), [("a", ""), ("b", "-")])
def test_the_same_launches_are_not_faster_once_the_waits_are_left_out(tmp_path, signature, mark):
    history = Recorded(tmp_path)
    before = history.add_many([140] * 4, code="a", method="events")[-1]
    after, *_ = history.add_many([57] * 4, code=signature, method="cupti")
    history.write({"results/box/machine.json": '{"machine": "box", "version": 1}'})
    output = history.asv("compare", before, after, "--machine", "box")
    assert table_rows(output)["norm.time_forward('ours')"][0] == mark


def test_a_call_that_no_graph_can_hold_gets_events_in_a_fresh_process_and_keeps_them(project):
    commit = project.commit("Eager", {"benchmarks/b.py": SUITE + "    cannot_be_captured = True\n"})
    project.asv("run", "HEAD^!", "--bench", FIRST)
    record = project.evidence(commit)["b.K.time_it", "'first'"]
    assert (record.method, record.processes) == ("events", 2)
    assert project.processes("spoiled") == {FIRST: 1}
